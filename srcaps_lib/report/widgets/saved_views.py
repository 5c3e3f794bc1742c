"""Keeping what the explorer shows."""

from datetime import datetime
from pathlib import Path

from srcaps_lib import __version__
from srcaps_lib.base.errors import SettingsError
from srcaps_lib.base.files import numbered
from srcaps_lib.report import saving
from srcaps_lib.report.html import TEMPLATES, blocks, section
from srcaps_lib.report.widgets.bench import Bench
from srcaps_lib.report.widgets.panel import Panel


def save_view(bench: Bench, *panels: Panel) -> Path:
    """Each call makes a new report. It has no repeat command, since none would move the controls."""
    if any(panel.bench is not bench for panel in panels):
        raise SettingsError("These panels show an earlier bench. Run their cells again.")
    _, rows, columns = bench.window
    finding = (
        f"{bench.image.value} at x{bench.scale}: the {rows.stop - rows.start} px window that begins "
        f"{columns.start} px across and {rows.start} px down."
    )
    about = {"title": "A look inside", "finding": finding, "date": f"{datetime.now():%Y-%m-%d %H:%M}"}
    sections = [section("Picture", blocks.paragraph(finding)), *(panel.still() for panel in panels)]
    page = TEMPLATES.get_template("page.html").render(about, sections=sections, version=__version__)
    names = numbered(bench.settings.name or "explore")
    folders = (bench.settings.outputs / "reports" / name for name in names)
    return saving.save(next(folder for folder in folders if not folder.exists()), about, page)
