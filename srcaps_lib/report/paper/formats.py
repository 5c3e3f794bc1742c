"""A paper's table as LaTeX, as Markdown, and on the report's page."""

from itertools import groupby

from markupsafe import Markup

from srcaps_lib.report.exports import latex_text, markdown_text
from srcaps_lib.report.html import blocks, join
from srcaps_lib.report.paper.tables import Cell, Table


def _flat_headings(table: Table) -> list[str]:
    return [f"{group} {heading}".strip() for group, heading in table.columns]


def _marked(text: str, cell: Cell, best: str, second: str) -> str:
    return {1: best, 2: second}.get(cell.rank or 0, "{}").format(text)


def as_latex(table: Table) -> str:
    """Needs the booktabs package."""
    names, rules, first = [], [], 1
    for group, members in groupby(table.columns, key=lambda column: column[0]):
        count = len(list(members))
        names.append(rf"\multicolumn{{{count}}}{{c}}{{{latex_text(group)}}}")
        if group:
            rules.append(rf"\cmidrule(lr){{{first}-{first + count - 1}}}")
        first += count

    lines = [f"% {latex_text(table.caption)}", rf"\begin{{tabular}}{{l{'c' * (len(table.columns) - 1)}}}", r"\toprule"]
    if rules:
        lines += [_latex_row(names), " ".join(rules)]
    lines.append(_latex_row([latex_text(heading) for _, heading in table.columns]))
    for block in table.blocks:
        lines.append(r"\midrule")
        for cells in map(table.cells, block):
            lines.append(
                _latex_row([_marked(latex_text(c.text), c, r"\textbf{{{}}}", r"\underline{{{}}}") for c in cells])
            )
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}%", ""])


def _latex_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def as_markdown(table: Table) -> str:
    rows = [list(map(markdown_text, _flat_headings(table))), ["---", *["---:"] * (len(table.columns) - 1)]]
    for block in table.blocks:
        for cells in map(table.cells, block):
            rows.append([_marked(markdown_text(cell.text), cell, "**{}**", "<u>{}</u>") for cell in cells])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{markdown_text(table.caption)}\n"


def as_html(table: Table) -> Markup:
    rows = [
        [blocks.ranked(cell.text, cell.rank) for cell in table.cells(row)] for block in table.blocks for row in block
    ]
    return join(blocks.table(_flat_headings(table), rows), blocks.caption(table.caption))
