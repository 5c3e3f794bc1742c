"""A report: the sections that a notebook showed, saved as one HTML file beside its tables."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from srcaps_lib import __version__
from srcaps_lib.base import files
from srcaps_lib.base.errors import StorageError
from srcaps_lib.config import Settings
from srcaps_lib.experiments.results import Results
from srcaps_lib.report import wording
from srcaps_lib.report.exports import to_latex, to_markdown
from srcaps_lib.report.html import TEMPLATES, Section
from srcaps_lib.report.repeat import OPERATIONAL, settings_section


class Report:
    def __init__(self, notebook: str, title: str, settings: Settings, identity: Sequence[str] = ()) -> None:
        """`identity` is what the settings do not show, such as the runs' hashes. It joins them in the default name."""
        self.notebook, self.title, self.settings = notebook, title, settings
        self.sections: dict[str, Section] = {}
        chosen = settings.model_dump(mode="json", exclude={"output_dir", *OPERATIONAL})
        ideas = files.slug("+".join(settings.loss + settings.variant)).strip("_")[:32]
        default_name = "-".join(filter(None, (notebook, ideas, files.digest([chosen, list(identity)], 8))))
        self.folder = settings.outputs / "reports" / (settings.name or default_name)

    def add(self, section: Section | None) -> Section | None:
        """Returns the section, so that the cell shows it. Running the cell again replaces it."""
        if section:
            self.sections[section.title] = section
        return section

    def save(self, *groups: Results, finding: str = "") -> Path:
        """Write report.html, and the tables of `groups`. With several groups, each has files of its own."""
        for earlier in self.folder.glob("s*-[0-9]*.*"):  # Groups that an earlier save had and this one may not.
            if re.fullmatch(r"(scores|summary)-\d+\.(csv|md|tex)", earlier.name):
                earlier.unlink()
        for number, results in enumerate(groups, start=1):
            self._save_tables(results, f"-{number}" * (number > 1))
        finished = (run for results in groups for runs in results.runs.values() for run in runs if run.is_done)
        settings = settings_section(self.notebook, self.settings, [run.provenance for run in finished])
        sections = sorted([*self.sections.values(), settings], key=lambda section: section.place)
        about = {
            "title": self.title,
            "finding": finding or (wording.headline(groups[0])[1] if groups else ""),
            "date": f"{datetime.now():%Y-%m-%d %H:%M}",
        }
        page = TEMPLATES.get_template("page.html").render(about, sections=sections, version=__version__)
        files.write_file(self.folder / "report.html", page)
        files.write_json(self.folder / "about.json", about)
        _write_index(self.folder.parent, about["date"])
        return self.folder / "report.html"

    def _save_tables(self, results: Results, suffix: str) -> None:
        files.write_csv(self.folder / f"scores{suffix}.csv", results.scores)
        files.write_csv(self.folder / f"summary{suffix}.csv", results.summary.assign(budget=results.budget))
        table = wording.primary_table(results)
        files.write_file(self.folder / f"summary{suffix}.md", to_markdown(table))
        files.write_file(self.folder / f"summary{suffix}.tex", to_latex(table))


def _write_index(folder: Path, date: str) -> None:
    with files.locked(folder / ".lock"):
        reports = []
        for path in folder.glob("*/about.json"):
            with suppress(StorageError):  # One damaged report should not stop the next from being listed.
                reports.append(files.read_json(path) | {"folder": path.parent.name})
        reports.sort(key=lambda report: report["date"], reverse=True)
        page = TEMPLATES.get_template("index.html").render(
            title="Reports", reports=reports, date=date, version=__version__
        )
        files.write_file(folder / "index.html", page)
