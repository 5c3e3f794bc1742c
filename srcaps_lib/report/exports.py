"""Tables of text as Markdown and LaTeX, with every character that those would interpret escaped."""

import re
import unicodedata

import pandas as pd


def _commands(characters: str, names: str, form: str = "$\\{}$") -> dict[str, str]:
    return dict(zip(characters, map(form.format, names.split()), strict=True))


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
    '"': r"\texttt{\char34}",  # The default font has only curly quotes.
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    **dict(zip("‘’“”", ("{`}", "{'}", "{``}", "{''}"), strict=True)),
    **_commands(
        "ßæÆœŒøØłŁı…–—°€", "ss ae AE oe OE o O l L i dots textendash textemdash textdegree texteuro", "\\{}{{}}"
    ),
    **_commands("±×·≤≥≈→↑↓∞µ", "pm times cdot leq geq approx to uparrow downarrow infty mu"),
    **_commands("αβγδεζηθικλμ", "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu"),
    **_commands("νξπρςστυφχψω", "nu xi pi rho varsigma sigma tau upsilon varphi chi psi omega"),
    **_commands("ΓΔΘΛΞΠΣΥΦΨΩ", "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"),
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)),
    **{"−": "$-$", "²": "$^2$", "³": "$^3$"},
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)


def _lines(table: pd.DataFrame) -> list[list[str]]:
    return [[" ".join(str(cell).split()) for cell in row] for row in (table.columns, *table.to_numpy())]


def to_markdown(table: pd.DataFrame) -> str:
    header, *rows = ([re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", cell) for cell in row] for row in _lines(table))
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))


def _latex_character(character: str) -> str:
    """In ASCII, which every engine reads. What the standard fonts lack prints as its code, such as [U+4E2D]."""
    if character in _LATEX or (character.isascii() and character.isprintable()):
        return _LATEX.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{letter}}}"
    return f"{{[}}U+{ord(character):04X}]"


def _latex_cell(text: str) -> str:
    escaped = "".join(map(_latex_character, unicodedata.normalize("NFC", text)))
    unjoined = re.sub(r"([-,])(?=\1)", r"\1{}", escaped)  # Two would become a dash, or a low quote.
    return re.sub(r"(?<!\S)-(?=\d)", "$-$", unjoined)


def to_latex(table: pd.DataFrame) -> str:
    """Needs the booktabs package."""
    header, *rows = (" & ".join(map(_latex_cell, row)) + r" \\" for row in _lines(table))
    begin = r"\begin{tabular}{l" + "r" * (len(table.columns) - 1) + "}"
    return "\n".join([begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])
