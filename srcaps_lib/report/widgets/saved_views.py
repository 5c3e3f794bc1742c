"""Keeping what the explorer shows."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path

from srcaps_lib import __version__
from srcaps_lib.errors import SettingsError, StorageError
from srcaps_lib.report import saving
from srcaps_lib.report.html import TEMPLATES, blocks, section
from srcaps_lib.report.widgets.bench import Bench
from srcaps_lib.report.widgets.panel import Panel
from srcaps_lib.workbook.storage import digest, numbered, read_json


def save_view(bench: Bench, *panels: Panel) -> Path:
    """A view that was not saved before becomes a new report. It has no repeat command: none would move the controls."""
    if any(panel.bench is not bench for panel in panels):
        raise SettingsError("These panels show an earlier bench. Run their cells again.")
    _, rows, columns = bench.window
    finding = (
        f"{bench.image.value} at x{bench.scale}: the {rows.stop - rows.start} px window that begins "
        f"{columns.start} px across and {rows.start} px down."
    )
    sections = [section("Picture", blocks.paragraph(finding)), *(panel.still() for panel in panels)]
    view = digest([part.body for part in sections])
    for name in numbered(bench.settings.name or "explore"):
        folder = bench.settings.outputs / "reports" / name
        if not folder.exists():
            break
        with suppress(StorageError):
            if read_json(folder / "about.json").get("view") == view and (folder / "report.html").exists():
                return folder / "report.html"
    about = {"title": "A look inside", "finding": finding, "date": f"{datetime.now():%Y-%m-%d %H:%M}", "view": view}
    page = TEMPLATES.get_template("page.html").render(about, sections=sections, version=__version__)
    return saving.save(folder, about, page)
