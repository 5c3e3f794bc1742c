"""What people see: the result, its views, figures and widgets."""

from srcaps_lib.report.report import Report

__all__ = ["Report"]
