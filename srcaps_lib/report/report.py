"""What the front door returns. It holds the settings that made it, so a report cannot describe anything else."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from srcaps_lib import __version__
from srcaps_lib.errors import WorkbookError, choose
from srcaps_lib.report import saving, wording
from srcaps_lib.report.html import TEMPLATES, Section, as_section, blocks, join
from srcaps_lib.report.repeat import settings_section
from srcaps_lib.report.table_formats import Table, as_latex, as_markdown
from srcaps_lib.workbook import storage
from srcaps_lib.workbook.runs import Run
from srcaps_lib.workbook.runs.scores import no_scores
from srcaps_lib.workbook.settings import Request, Role, has_role
from srcaps_lib.workbook.studies.results import SCORE_COLUMNS, Results

View = Callable[[], Section | None]
Attachments = Iterable[tuple[str, bytes | str]]  # Names within the report's folder, and contents.


@dataclass(eq=False, repr=False)
class Report:
    notebook: str
    title: str
    finding: str  # One line, which the page shows too.
    request: Request
    views: dict[str, View]  # In the page's order.
    answer: Sequence[str]  # The views that are shown when the report displays itself.
    groups: list[Results] = field(default_factory=list)  # One for each condition, or each group of an analysis.
    identity: Sequence[str] = ()  # What the settings do not show, such as the runs' names. It joins the default name.
    attachments: Callable[[], Attachments] = tuple
    paper_files: Callable[[], Attachments] = tuple
    other_views: dict[str, View] = field(default_factory=dict)  # For `show` alone. The page has their numbers already.
    destination: Path | None = None  # The folder of enlarged photos.
    failure: WorkbookError | None = None
    table: pd.DataFrame | None = None  # The summary of a report that has no scores.
    _drawn: dict[str, Section | None] = field(default_factory=dict)

    @property
    def settings(self) -> SimpleNamespace:
        """Every setting by name. One that made arms has all its values."""
        return self.request.everything

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row for each condition, arm and measure."""
        return self.table if self.table is not None else self._of_all_groups(full_summary)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """One row for each condition, arm, seed, image and measure."""
        return self._of_all_groups(lambda results: results.scores)

    def _of_all_groups(self, table: Callable[[Results], pd.DataFrame]) -> pd.DataFrame:
        """In an analysis, two groups may have arms of one name."""
        if self.notebook != "analysis":
            return _joined(self.groups, table)
        if not self.groups:
            return no_scores().reindex(columns=[*SCORE_COLUMNS, "condition", "group"])
        return _joined(self.groups, lambda results: table(results).assign(group=1 + self.groups.index(results)))

    @property
    def runs(self) -> list[Path]:
        """The folders of the runs behind the scores."""
        return [run.folder for run in self._runs]

    @property
    def _runs(self) -> list[Run]:
        found = [run for results in self.groups for runs in results.runs.values() for run in runs]
        return list(dict.fromkeys(found))

    @property
    def folder(self) -> Path:
        settings = self.request.settings
        name = settings.name or self._default_name()
        return settings.outputs / "reports" / (f"{name}-dry-run" if settings.dry_run else name)

    def _default_name(self) -> str:
        """The notebook, the ideas, and a hash of all that decides what the report says."""
        request = self.request
        ideas = [*request.values_of("loss"), *request.values_of("variant")]
        ideas += [name for name in request.lists if not has_role(name, Role.IDEA)]
        chosen = {name: value for name, value in vars(self.settings).items() if not has_role(name, Role.OPERATIONAL)}
        del chosen["output_dir"]
        hashed = storage.digest([repr(sorted(chosen.items())), list(self.identity)], 8)
        return "-".join(filter(None, (self.notebook, storage.slug("+".join(ideas)).strip("_")[:32], hashed)))

    def _sections(self, names: Iterable[str]) -> list[Section]:
        """Each is drawn once."""
        views = self.views | self.other_views
        names = [name for name in names if name in views]
        self._drawn |= {name: views[name]() for name in names if name not in self._drawn}
        return list(filter(None, map(self._drawn.get, names)))

    def show(self, *names: str) -> Section | None:
        """Parts of the report, for a notebook cell. Those that it has nothing for are left out."""
        if not self.settings.dry_run:  # It has few parts, and a notebook asks for them all.
            names = tuple(choose("part", name, self.views | self.other_views) for name in names)
        parts = self._sections(names)
        if not parts:
            return None
        body = join(*(join(blocks.heading(part.title), part.body) for part in parts))
        return Section(self.title, body, "\n".join(map(repr, parts)))

    def add(self, part: Section | Figure | Axes | pd.DataFrame, title: str | None = None) -> Section:
        """Append pictures, a matplotlib figure or a table to the report, and return it for the cell to show."""
        added = as_section(part, title)
        if added not in self._drawn.values():  # Its cell was run again.
            name = next(name for name in storage.numbered(added.title) if name not in self.views)
            self.views[name] = lambda: added
            self._drawn[name] = added
        return added

    def _repr_html_(self) -> str:
        return (self.show(*self.answer) or Section("", Markup()))._repr_html_()

    def __repr__(self) -> str:
        return "\n".join(part.text for part in self._sections(self.answer[:1])) or self.finding

    def save_report(self) -> Path:
        """Write report.html and its tables, and return the page's path."""
        provenances = [run.provenance for run in self._runs if run.is_done]
        entries = {entry for results in self.groups for job in results.jobs.values() for entry in job.recipe.entries}
        settings = settings_section(self.notebook, self.request, provenances, sorted(entries))
        about = {"title": self.title, "finding": self.finding, "date": f"{datetime.now():%Y-%m-%d %H:%M}"}
        about["measure"] = ", ".join(dict.fromkeys(map(wording.measure_name, self.groups)))
        beside = dict([*self._tables(), *self.paper_files()])
        sections = [*self._sections(self.views), settings]
        page = TEMPLATES.get_template("page.html").render(about, sections=sections, files=beside, version=__version__)
        return saving.save(self.folder, about, page, beside.items(), self.attachments())

    def _tables(self) -> Iterator[tuple[str, bytes | str]]:
        """Conditions share their files. Groups cannot be compared, so each has its own."""
        sets = [self.groups] if self.settings.across and self.groups else [[results] for results in self.groups]
        for scores, summary, groups in zip(storage.numbered("scores"), storage.numbered("summary"), sets, strict=False):
            table = Table.of_frame(wording.primary_table(*groups))
            yield f"{scores}.csv", storage.to_csv(_joined(groups, lambda results: results.scores))
            yield f"{summary}.csv", storage.to_csv(_joined(groups, full_summary))
            yield f"{summary}.md", as_markdown(table)
            yield f"{summary}.tex", as_latex(table)

    def raise_for_failures(self) -> None:
        """Call this last, so that the exit status tells of failures and the report still shows the rest."""
        if self.failure:
            raise self.failure


def full_summary(results: Results) -> pd.DataFrame:
    rates = {arm: runs[0].config.recipe.budget.learning_rate for arm, runs in results.runs.items() if runs}
    tuned = {arm: tuning.value(tuning.best) for arm, tuning in results.tunings.items()}
    arms = results.summary.arm
    table = results.summary.assign(budget=results.budget, learning_rate=arms.map(rates), tuned_value=arms.map(tuned))
    return table.join(results.costs, on="arm").assign(label=arms.map(results.name))


def _joined(groups: list[Results], table: Callable[[Results], pd.DataFrame]) -> pd.DataFrame:
    tables = [table(results).assign(condition=str(results.condition)) for results in groups]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
