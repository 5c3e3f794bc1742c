"""Keeping what the explorer shows."""

from pathlib import Path

from srcaps_lib.report import Report
from srcaps_lib.report.widgets.bench import Bench
from srcaps_lib.report.widgets.panel import Panel


def save_view(bench: Bench, *panels: Panel) -> Path:
    stills = [panel.still() for panel in panels]
    report = Report(
        "explore", "A look inside", bench.image.value, bench.settings, {}, [], identity=[s.body for s in stills]
    )
    for still in stills:
        report.add(still)
    return report.save_report()
