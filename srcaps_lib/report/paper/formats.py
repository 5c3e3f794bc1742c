"""A paper's table as LaTeX, as Markdown, and on the report's page."""

from itertools import groupby

from markupsafe import Markup

from srcaps_lib.report.exports import latex_text, markdown_text
from srcaps_lib.report.html import blocks, join
from srcaps_lib.report.paper.tables import TICK, Cell, Table


def _flat_headings(table: Table) -> list[str]:
    return [f"{group} {heading}".strip() for group, heading in table.columns]


def _latex_cell(cell: Cell) -> str:
    text = r"\checkmark" if cell.text == TICK else latex_text(cell.text)
    return {1: rf"\textbf{{{text}}}", 2: rf"\underline{{{text}}}"}.get(cell.rank or 0, text)


def _markdown_cell(cell: Cell) -> str:
    text = markdown_text(cell.text)
    return {1: f"**{text}**", 2: f"<u>{text}</u>"}.get(cell.rank or 0, text)


def as_latex(table: Table) -> str:
    """Needs the booktabs package."""
    names, rules, first = [], [], 1
    for group, members in groupby(table.columns, key=lambda column: column[0]):
        count = len(list(members))
        names.append(rf"\multicolumn{{{count}}}{{c}}{{{latex_text(group)}}}")
        if group:
            rules.append(rf"\cmidrule(lr){{{first}-{first + count - 1}}}")
        first += count

    lines = [
        f"% {latex_text(table.caption)}",
        r"\providecommand{\checkmark}{\ensuremath{\surd}}%",
        r"\begin{tabular}{l" + "c" * (len(table.columns) - 1) + "}",
        r"\toprule",
    ]
    if rules:
        lines += [_latex_row(names), " ".join(rules)]
    lines.append(_latex_row([latex_text(heading) for _, heading in table.columns]))
    for block in table.blocks:
        lines.append(r"\midrule")
        lines += [_latex_row(list(map(_latex_cell, table.cells(row)))) for row in block]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}%", ""])


def _latex_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def as_markdown(table: Table) -> str:
    rows = [list(map(markdown_text, _flat_headings(table))), ["---", *["---:"] * (len(table.columns) - 1)]]
    for block in table.blocks:
        rows += [list(map(_markdown_cell, table.cells(row))) for row in block]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{markdown_text(table.caption)}\n"


def as_html(table: Table) -> Markup:
    rows = [
        [blocks.ranked(cell.text, cell.rank) for cell in table.cells(row)] for block in table.blocks for row in block
    ]
    return join(blocks.table(_flat_headings(table), rows), blocks.caption(table.caption))
