"""Tables of text as Markdown and LaTeX, with every character that those would interpret escaped."""

import re

import pandas as pd

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After a row's end, a bracket or a star would be read as its argument.
    "*": "{*}",
    "±": r"$\pm$",
}


def _lines(table: pd.DataFrame) -> list[list[str]]:
    return [[" ".join(str(cell).split()) for cell in row] for row in (table.columns, *table.to_numpy())]


def to_markdown(table: pd.DataFrame) -> str:
    header, *rows = ([re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", cell) for cell in row] for row in _lines(table))
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))


def to_latex(table: pd.DataFrame) -> str:
    """Needs the booktabs package."""
    header, *rows = (
        " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\" for row in _lines(table)
    )
    begin = r"\begin{tabular}{l" + "r" * (len(table.columns) - 1) + "}"
    return "\n".join([begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])
