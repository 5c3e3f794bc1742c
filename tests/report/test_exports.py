import pytest

from srcaps_lib.report.table_formats import latex_text


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("[a] *", "{[}a] {*}"),
        ("&%$#_{}", r"\&\%\$\#\_\{\}"),
        ("\"a\" 'b' !`", r"\texttt{\char34}a\texttt{\char34} {\textquotesingle}b{\textquotesingle} !{\textasciigrave}"),
        ("“a” – b", r"{\textquotedblleft}a{\textquotedblright} {\textendash} b"),
        ("a-b---c,,", "a-b-{}-{}-c,{},"),
        ("-0.1 to -1e-05", "$-$0.1 to $-$1e-05"),
        ("Araújo, Jorda\u0303o, ß", r"Ara\'ujo, Jord\~ao, {\ss}"),
        ("α≤Ω", r"\ensuremath{\alpha}\ensuremath{\leq}\ensuremath{\Omega}"),
        ("中🙂\a", r"\hspace{0pt plus 1em}".join(["{[}U+4E2D]", "{[}U+1F642]", "{[}U+0007]"])),
    ],
)
def test_names_are_written_as_plain_latex_prints_them(name, written):
    assert latex_text(name) == written


def test_any_text_becomes_ascii():
    assert latex_text("".join(map(chr, range(0x3000)))).isascii()
