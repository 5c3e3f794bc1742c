"""A figure as PNG or PDF, with its letters in fonts that have them."""

import io
from contextlib import suppress
from functools import cache
from pathlib import Path

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text


def _has(font: str, letter: str) -> bool:
    with suppress(OSError, RuntimeError):  # A file that FreeType cannot read.
        return bool(font_manager.get_font(font).get_char_index(ord(letter)))
    return False


@cache
def _family_for(letter: str) -> str | None:
    """An installed one, if the usual font lacks the letter. matplotlib's own list misses those that came later."""
    if letter.isspace() or _has(font_manager.findfont("DejaVu Sans"), letter):
        return None
    fonts = [font for font in sorted(font_manager.findSystemFonts()) if _has(font, letter)]
    for font in sorted(fonts, key=lambda font: "bold" in Path(font).name.lower()):
        with suppress(NotImplementedError, RuntimeError):  # A font of bitmaps, as for emoji.
            font_manager.fontManager.addfont(font)
            return font_manager.get_font(font).family_name
    return None


def _add_fonts(figure: Figure) -> bool:
    """Returns whether any text needed one."""
    needs = {text: sorted(filter(None, set(map(_family_for, text.get_text())))) for text in figure.findobj(Text)}
    for text, families in needs.items():
        text.set_fontfamily([*text.get_fontfamily(), *families])
    return any(needs.values())


def as_png(figure: Figure) -> bytes:
    _add_fonts(figure)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150)
    return buffer.getvalue()


def as_pdf(figure: Figure) -> bytes:
    """Without its title, since a paper has a caption."""
    for axes in figure.axes:
        axes.set_title("", loc="left")
    buffer = io.BytesIO()
    # Publishers refuse Type 3 fonts. But matplotlib embeds only TrueType as Type 42, and other fonts may not be that.
    with matplotlib.rc_context({"pdf.fonttype": 3 if _add_fonts(figure) else 42}):
        figure.savefig(buffer, format="pdf", dpi=300, metadata={"CreationDate": None})
    return buffer.getvalue()
