"""What the front door returns. It holds the settings that made it, so a report cannot describe anything else."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path

import pandas as pd
from markupsafe import Markup

from srcaps_lib import __version__
from srcaps_lib.base import files
from srcaps_lib.base.errors import WorkbookError, choose
from srcaps_lib.config import Settings
from srcaps_lib.config.parts import OPERATIONAL
from srcaps_lib.experiments.results import Results
from srcaps_lib.report import shelf, wording
from srcaps_lib.report.exports import to_latex, to_markdown
from srcaps_lib.report.html import TEMPLATES, Section, blocks, join
from srcaps_lib.report.repeat import settings_section
from srcaps_lib.runs import Run

View = Callable[[], Section | None]
Attachments = Iterable[tuple[str, bytes | str]]  # Names within the report's folder, and contents.


@dataclass(eq=False, repr=False)
class Report:
    notebook: str
    title: str
    finding: str  # One line, which the page shows too.
    settings: Settings
    views: dict[str, View]  # In the page's order.
    answer: Sequence[str]  # The views that are shown when the report displays itself.
    groups: list[Results] = field(default_factory=list)  # One for each condition, or each group of an analysis.
    identity: Sequence[str] = ()  # What the settings do not show, such as the runs' names. It joins the default name.
    attachments: Callable[[], Attachments] = tuple
    failure: WorkbookError | None = None
    table: pd.DataFrame | None = None  # The summary of a report that has no scores.
    _drawn: dict[str, Section | None] = field(default_factory=dict)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row for each condition, arm and measure."""
        return self.table if self.table is not None else _joined(self.groups, summary_with_rates)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """One row for each condition, arm, seed, image and measure."""
        return _joined(self.groups, lambda results: results.scores)

    @property
    def runs(self) -> list[Path]:
        """The folders of the runs behind the scores."""
        return [run.folder for run in self._runs]

    @property
    def _runs(self) -> list[Run]:
        return [run for results in self.groups for runs in results.runs.values() for run in runs]

    @property
    def folder(self) -> Path:
        settings = self.settings
        chosen = {k: v for k, v in settings.parameters.items() if k not in ("output_dir", "notebook", *OPERATIONAL)}
        ideas = files.slug("+".join([*settings.loss, *settings.variant, *settings.lists])).strip("_")[:32]
        default = "-".join(filter(None, (self.notebook, ideas, files.digest([chosen, list(self.identity)], 8))))
        return settings.outputs / "reports" / ((settings.name or default) + "-dry-run" * settings.dry_run)

    def _sections(self, names: Iterable[str]) -> list[Section]:
        """Each is drawn once."""
        names = [name for name in names if name in self.views]
        self._drawn |= {name: self.views[name]() for name in names if name not in self._drawn}
        return list(filter(None, map(self._drawn.get, names)))

    def show(self, *names: str) -> Section | None:
        """Parts of the report, for a notebook cell. Those that it has nothing for are left out."""
        parts = self._sections(name if self.settings.dry_run else choose("part", name, self.views) for name in names)
        body = join(*(join(blocks.heading(part.title), part.body) for part in parts))
        return Section(self.title, body, "\n".join(part.text or f"<{part.title}>" for part in parts)) if parts else None

    def add(self, part: Section) -> Section:
        """Append a part that a notebook drew itself, and return it for the cell to show."""
        self.views[part.title] = lambda: part
        self._drawn[part.title] = part
        return part

    def _repr_html_(self) -> str:
        return (self.show(*self.answer) or Section("", Markup()))._repr_html_()

    def __repr__(self) -> str:
        return "\n".join(part.text for part in self._sections(self.answer[:1])) or self.finding

    def save_report(self) -> Path:
        """Write report.html and its tables, and return the page's path."""
        provenances = [run.provenance for run in self._runs if run.is_done]
        own_code = {name for results in self.groups for job in results.jobs.values() for name in job.recipe.definitions}
        settings = settings_section(self.notebook, self.settings, provenances, sorted(own_code - {"terms"}))
        about = {"title": self.title, "finding": self.finding, "date": f"{datetime.now():%Y-%m-%d %H:%M}"}
        sections = [*self._sections(self.views), settings]
        page = TEMPLATES.get_template("page.html").render(about, sections=sections, version=__version__)
        return shelf.save(self.folder, about, page, self._tables(), self.attachments())

    def _tables(self) -> Iterator[tuple[str, bytes | str]]:
        """Conditions share their files. Groups cannot be compared, so each has its own."""
        sets = [self.groups] if self.settings.across and self.groups else [[results] for results in self.groups]
        for number, groups in enumerate(sets, start=1):
            suffix, table = f"-{number}" * (number > 1), wording.primary_table(*groups)
            yield f"scores{suffix}.csv", files.to_csv(_joined(groups, lambda results: results.scores))
            yield f"summary{suffix}.csv", files.to_csv(_joined(groups, summary_with_rates))
            yield f"summary{suffix}.md", to_markdown(table)
            yield f"summary{suffix}.tex", to_latex(table)

    def raise_for_failures(self) -> None:
        """Call this last, so that the exit status tells of failures and the report still shows the rest."""
        if self.failure:
            raise self.failure


def summary_with_rates(results: Results) -> pd.DataFrame:
    rates = {arm: job.recipe.budget.learning_rate for arm, job in results.jobs.items()}
    tuned = {arm: tuning.value(tuning.best) for arm, tuning in results.tunings.items()}
    arms = results.summary.arm
    return results.summary.assign(budget=results.budget, learning_rate=arms.map(rates), tuned_value=arms.map(tuned))


def _joined(groups: list[Results], table: Callable[[Results], pd.DataFrame]) -> pd.DataFrame:
    tables = [table(results).assign(condition=results.condition) for results in groups]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
