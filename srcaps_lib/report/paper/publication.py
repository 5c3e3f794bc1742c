"""All that one result gives to a paper, as parts of its report and as files beside it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from matplotlib.figure import Figure

from srcaps_lib.report import figures, wording
from srcaps_lib.report.html import Section, blocks, plots, section
from srcaps_lib.report.paper.crop_figure import crop_figure
from srcaps_lib.report.paper.methods import methods_paragraph
from srcaps_lib.report.paper.tables import ablation_table, comparison_table, effects_table, results_table
from srcaps_lib.report.rendering import as_pdf
from srcaps_lib.report.table_formats import Table, as_html, as_latex, as_markdown, latex_text
from srcaps_lib.report.views.pictures import samples
from srcaps_lib.workbook.settings.quoted import Quoted
from srcaps_lib.workbook.storage import numbered
from srcaps_lib.workbook.studies.factors import sweeps_of
from srcaps_lib.workbook.studies.results import Results


@dataclass(eq=False)
class Publication:
    groups: list[Results]  # The comparison table and the paragraph cover them all.
    main: Results  # The rest is about this one.
    quoted: Quoted

    @cached_property
    def tables(self) -> dict[str, Table]:
        """By the stems of their files."""
        found = {
            "comparison": comparison_table(self.groups, self.quoted),
            "results": results_table(self.main),
            "ablation": ablation_table(self.main),
            "effects": effects_table(self.main),
        }
        return {name: table for name, table in found.items() if table}

    def _value_figures(self) -> list[Figure]:
        return [figures.score_against_value(self.main, sweep) for sweep in sweeps_of(self.main)]

    def comparison_table(self) -> Section:
        return section("Comparison", as_html(self.tables["comparison"]))

    def results_table(self) -> Section | None:
        table = self.tables.get("results")
        return section("Results, in the paper's layout", as_html(table)) if table else None

    def ablation_table(self) -> Section | None:
        shown = [as_html(self.tables[name]) for name in ("ablation", "effects") if name in self.tables]
        return section("Ablation", *shown) if shown else None

    def score_against_value(self) -> Section | None:
        charts = self._value_figures()
        caption = blocks.caption("Bars are 95% intervals over seeds.") if wording.has_intervals(self.main) else ""
        return section("Score against value", plots(charts, "single"), caption) if charts else None

    def methods(self) -> Section:
        paragraph = methods_paragraph(self.groups)
        return section("Methods", blocks.paragraph(paragraph), text=paragraph)

    def folded_tables(self, has_comparison: bool = True) -> Section | None:
        """So that a page that is sent alone has them too. One with quoted rows is open, since they are nowhere else."""
        parts = [
            blocks.folded(name.capitalize(), as_html(table), is_open=name == "comparison" and bool(self.quoted))
            for name, table in self.tables.items()
            if has_comparison or name != "comparison"
        ]
        return section("Tables for a paper", *parts) if parts else None

    def files(self) -> Iterator[tuple[str, bytes | str]]:
        for name, table in self.tables.items():
            yield f"{name}.tex", as_latex(table)
            yield f"{name}.md", as_markdown(table)
        paragraph = methods_paragraph(self.groups)
        yield "methods.txt", f"{paragraph}\n"
        yield "methods.tex", f"{latex_text(paragraph)}\n"

        if chart := figures.score_against_cost(self.main, "multiply_adds"):
            yield "cost.pdf", as_pdf(chart)
        for name, chart in zip(numbered("value"), self._value_figures(), strict=False):
            yield f"{name}.pdf", as_pdf(chart)
        if len(self.main.arms) <= figures.MOST_ARMS and (shown := samples(self.main)):
            yield "crops.pdf", as_pdf(crop_figure(shown[0], self.main.primary[1]))
