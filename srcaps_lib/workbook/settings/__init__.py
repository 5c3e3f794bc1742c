"""Checked settings, and presets. `groups` declares each setting."""

from srcaps_lib.workbook.settings.request import Request, read_request
from srcaps_lib.workbook.settings.roles import Role
from srcaps_lib.workbook.settings.settings import Settings, has_role, names_with

__all__ = ["Request", "Role", "Settings", "has_role", "names_with", "read_request"]
