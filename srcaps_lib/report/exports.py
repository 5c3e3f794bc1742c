"""Tables of text as Markdown and LaTeX, with every character that those would interpret escaped."""

import re
from functools import cache
from typing import Any

import pandas as pd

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


def _as_code(character: str) -> str:
    """What the standard fonts lack prints as its code, such as [U+4E2D]."""
    return f"{{[}}U+{ord(character):04X}]"


@cache
def _latex_encoder() -> Any:
    from pylatexenc import latexencode  # Only here, so that a machine that just trains can do without it.

    known = latexencode.get_builtin_uni2latex_dict()
    commands = {code: command for code, command in known.items() if not _NEEDS_A_PACKAGE.search(command)}
    commands |= {ord(character): command for character, command in _PLAIN_LATEX.items()}
    return latexencode.UnicodeToLatexEncoder(
        conversion_rules=[latexencode.UnicodeToLatexConversionRule(latexencode.RULE_DICT, commands)],
        unknown_char_policy=_as_code,
        unknown_char_warning=False,
    )


def _lines(table: pd.DataFrame) -> list[list[str]]:
    return [list(map(str, row)) for row in (table.columns, *table.to_numpy())]


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))


def to_markdown(table: pd.DataFrame) -> str:
    header, *rows = (list(map(markdown_text, row)) for row in _lines(table))
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))


def latex_text(text: str) -> str:
    """In ASCII, which every engine reads."""
    escaped = _latex_encoder().unicode_to_latex(" ".join(text.split()))
    unjoined = re.sub(r"([-,])(?=\1)", r"\1{}", escaped)  # Two would become a dash, or a low quote.
    return re.sub(r"(?<!\S)-(?=\d)", "$-$", unjoined)


def to_latex(table: pd.DataFrame) -> str:
    """Needs the booktabs package."""
    header, *rows = (" & ".join(map(latex_text, row)) + r" \\" for row in _lines(table))
    begin = r"\begin{tabular}{l" + "r" * (len(table.columns) - 1) + "}"
    return "\n".join([begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])
