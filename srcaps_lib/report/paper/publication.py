"""All that one result gives to a paper, as parts of its report and as files beside it."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import matplotlib
from matplotlib.figure import Figure

from srcaps_lib.report import figures
from srcaps_lib.report.html import Section, blocks, plots, section
from srcaps_lib.report.paper.crop_figure import crop_figure
from srcaps_lib.report.paper.methods import methods_paragraph
from srcaps_lib.report.paper.tables import ablation_table, comparison_table, effects_table, results_table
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
        return [figures.score_against_value(self.main, sweep, self.main.labels) for sweep in sweeps_of(self.main)]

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
        caption = blocks.caption("Bars are 95% intervals over seeds.")
        return section("Score against value", plots(charts, "single"), caption) if charts else None

    def methods(self) -> Section:
        paragraph = methods_paragraph(self.groups)
        beside = "Beside this report are its tables and this paragraph as LaTeX and Markdown, and its figures as PDF."
        return section("Methods", blocks.paragraph(paragraph), blocks.caption(beside), text=paragraph)

    def files(self) -> Iterator[tuple[str, bytes | str]]:
        for name, table in self.tables.items():
            yield f"{name}.tex", as_latex(table)
            yield f"{name}.md", as_markdown(table)
        paragraph = methods_paragraph(self.groups)
        yield "methods.txt", f"{paragraph}\n"
        yield "methods.tex", f"{latex_text(paragraph)}\n"

        if chart := figures.score_against_cost(self.main, "multiply_adds", self.main.labels):
            yield "cost.pdf", _as_pdf(chart)
        for name, chart in zip(numbered("value"), self._value_figures(), strict=False):
            yield f"{name}.pdf", _as_pdf(chart)
        if len(self.main.arms) <= figures.MOST_ARMS and (shown := samples(self.main)):
            yield "crops.pdf", _as_pdf(crop_figure(shown[0], self.main.labels, self.main.primary[1]))


def _as_pdf(figure: Figure) -> bytes:
    """Without its title, since a paper has a caption. Publishers refuse the Type 3 fonts that are the default."""
    for axes in figure.axes:
        axes.set_title("", loc="left")
    buffer = io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(buffer, format="pdf", dpi=300, metadata={"CreationDate": None})
    return buffer.getvalue()
