"""A table as LaTeX, as Markdown and as HTML, with every character that those would interpret escaped."""

import re
import textwrap
import unicodedata
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import groupby
from typing import Any

import pandas as pd
from markupsafe import Markup

from srcaps_lib.report.html import blocks, join

# pylatexenc leaves these, or writes commands that need a package or another font encoding.
_PLAIN_LATEX = {
    "[": "{[}",  # After a row's end, a bracket or a star would be read as its argument.
    "*": "{*}",
    "|": r"\textbar",
    '"': r"\texttt{\char34}",
    "'": r"\textquotesingle",
    "`": r"\textasciigrave",
    "✓": r"\ensuremath{\surd}",
}
_NEEDS_A_PACKAGE = re.compile(
    r"\\(cyr|CYR|math(bb|frak|scr)|k\{|guil|quotedblbase|quotesinglbase|(TH|th|DH|dh|DJ|dj|NG|ng)$)"
)


@cache
def _latex_commands() -> dict[int, str]:
    """By the codes of the characters that they print."""
    from pylatexenc import latexencode  # Only here, so that a machine that just trains can do without it.

    known = latexencode.get_builtin_uni2latex_dict()
    commands = {code: command for code, command in known.items() if not _NEEDS_A_PACKAGE.search(command)}
    return commands | {ord(character): command for character, command in _PLAIN_LATEX.items()}


@cache
def _latex_encoder() -> Any:
    from pylatexenc import latexencode

    rule = latexencode.UnicodeToLatexConversionRule(latexencode.RULE_DICT, _latex_commands())
    return latexencode.UnicodeToLatexEncoder(conversion_rules=[rule])


def _printable(text: str) -> str:
    """In one line. What the standard fonts lack becomes its code, such as [U+4E2D]."""
    return "".join(
        character if " " <= character <= "~" or ord(character) in _latex_commands() else f"[U+{ord(character):04X}]"
        for character in unicodedata.normalize("NFC", " ".join(text.split()))
    )


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))


def latex_text(text: str) -> str:
    """In ASCII, which every engine reads."""
    escaped = _latex_encoder().unicode_to_latex(_printable(text))
    escaped = escaped.replace("]{[}U+", r"]\hspace{0pt plus 1em}{[}U+")  # A line may end between two codes.
    unjoined = re.sub(r"([-,])(?=\1)", r"\1{}", escaped)  # Two would become a dash, or a low quote.
    return re.sub(r"(?<!\S)-(?=\d)", "$-$", unjoined)


TICK, ABSENT = "✓", "–"
_CELL_WIDTH, _HEADING_WIDTH = {"l": 24, "c": 16}, 8  # In letters. Longer texts take more lines in LaTeX.
_LONG_WORD = re.compile(r"\S{25,}")
_PART_OF_A_WORD = re.compile(r".{1,24}$|.{1,23}[-/_+*=\]]|.{24}")  # It ends at a sign, if it has one.
# The table is set in the largest of these ways that fits the line.
_FITTING = r"""\sbox0{\resulttable}%
\ifdim\wd0>\linewidth \tabcolsep=3pt \sbox0{\footnotesize\resulttable}\fi
\ifdefined\resizebox
  \ifdim\wd0>\linewidth \sbox0{\resizebox{\linewidth}{!}{\footnotesize\resulttable}}\fi
\else
  \ifdim\wd0>\linewidth \sbox0{\scriptsize\resulttable}\fi
  \ifdim\wd0>\linewidth \tabcolsep=1.5pt \sbox0{\tiny\resulttable}\fi
\fi
\noindent\usebox0\endgroup%
"""


@dataclass(frozen=True)
class Cell:
    text: str
    rank: int | None = None  # 1 is set in bold, and 2 is underlined.


@dataclass
class Table:
    """Each column has a heading, and a group's name above it that may be empty."""

    caption: str
    blocks: list[list[dict[tuple[str, str], Cell]]] = field(default_factory=list)  # Rows, with a rule between blocks.

    @cached_property
    def columns(self) -> list[tuple[str, str]]:
        return list(dict.fromkeys(column for block in self.blocks for row in block for column in row))

    def cells(self, row: dict[tuple[str, str], Cell]) -> list[Cell]:
        return [row.get(column, Cell("")) for column in self.columns]

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, caption: str = "") -> "Table":
        rows = [{("", str(heading)): Cell(str(text)) for heading, text in row.items()} for _, row in frame.iterrows()]
        return cls(caption, [rows])


def _flat_headings(table: Table) -> list[str]:
    return [f"{group} {heading}".strip() for group, heading in table.columns]


def _latex_lines(text: str, width: int, alignment: str) -> str:
    """A protocol and its unit stay together, and only a very long word is broken."""
    text = re.sub(r"\(\w+, \w+\)", lambda found: found[0].replace(" ", "\N{NO-BREAK SPACE}"), _printable(text))
    text = _LONG_WORD.sub(lambda word: " ".join(_PART_OF_A_WORD.findall(word[0])), text)
    lines = list(map(latex_text, textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)))
    if len(lines) < 2:
        return "".join(lines)
    return rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}" + r"\\".join(lines) + r"\end{tabular}"


def _latex_cell(cell: Cell, alignment: str) -> str:
    text = r"\checkmark" if cell.text == TICK else _latex_lines(cell.text, _CELL_WIDTH[alignment], alignment)
    return {1: rf"\textbf{{{text}}}", 2: rf"\underline{{{text}}}"}.get(cell.rank or 0, text)


def _markdown_cell(cell: Cell) -> str:
    text = markdown_text(cell.text)
    return {1: f"**{text}**", 2: f"<u>{text}</u>"}.get(cell.rank or 0, text)


def as_latex(table: Table) -> str:
    """Needs the booktabs package."""
    names, rules, first, alignments = [], [], 1, "l" + "c" * (len(table.columns) - 1)
    for group, members in groupby(table.columns, key=lambda column: column[0]):
        count = len(list(members))
        names.append(rf"\multicolumn{{{count}}}{{c}}{{{latex_text(group)}}}")
        if group:
            rules.append(rf"\cmidrule(lr){{{first}-{first + count - 1}}}")
        first += count

    lines = [
        f"% {latex_text(table.caption)}".rstrip(),
        r"\providecommand{\checkmark}{\ensuremath{\surd}}%",
        r"\begingroup\def\resulttable{%",
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
    ]
    if rules:
        lines += [_latex_row(names), " ".join(rules)]
    lines.append(_latex_row([_latex_lines(heading, _HEADING_WIDTH, "c") for _, heading in table.columns]))
    for block in table.blocks:
        lines.append(r"\midrule")
        lines += [_latex_row(list(map(_latex_cell, table.cells(row), alignments))) for row in block]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}}%", _FITTING])


def _latex_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def as_markdown(table: Table) -> str:
    rows = [list(map(markdown_text, _flat_headings(table))), ["---", *["---:"] * (len(table.columns) - 1)]]
    caption = f"\n{markdown_text(table.caption)}\n" if table.caption else ""
    for block in table.blocks:
        rows += [list(map(_markdown_cell, table.cells(row))) for row in block]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + caption


def as_html(table: Table) -> Markup:
    rows = [
        [blocks.ranked(cell.text, cell.rank) for cell in table.cells(row)] for block in table.blocks for row in block
    ]
    return join(blocks.table(_flat_headings(table), rows), blocks.caption(table.caption))
