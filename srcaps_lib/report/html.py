"""Pieces of a page. Jinja escapes every text that goes into them."""

import base64
import io
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader
from markupsafe import Markup
from matplotlib.figure import Figure
from torch import Tensor

from srcaps_lib.images import encode

TEMPLATES = Environment(loader=PackageLoader("srcaps_lib.report"), autoescape=True, trim_blocks=True)
blocks: Any = TEMPLATES.get_template("blocks.html").module


@dataclass(frozen=True)
class Section:
    """Shows itself in a notebook, and goes into a report unchanged."""

    title: str
    body: Markup
    text: str = ""  # What a terminal shows instead.

    def _repr_html_(self) -> str:
        return styled(self.body)

    def __repr__(self) -> str:
        return self.text or f"<{self.title}>"


def section(title: str, *parts: Markup | str, text: str = "") -> Section:
    return Section(title, join(*parts), text)


def join(*parts: Markup | str) -> Markup:
    return Markup().join(parts)


def styled(body: Markup) -> str:
    # The classes keep MathJax from reading dollar signs in users' text as formulas.
    wrapper = '<style>{}</style><div class="srcaps tex2jax_ignore mathjax_ignore">{}</div>'
    return wrapper.format(TEMPLATES.get_template("style.css").render(), body)


def _png_source(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def image_source(image: Tensor) -> str:
    return _png_source(encode(image))


def plots(figures: list[Figure], kind: str = "plots") -> Markup:
    """Separate pictures, not one with panels, so that they wrap on a narrow screen."""
    items = []
    for figure in figures:
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=150)
        items.append((_png_source(buffer.getvalue()), figure.axes[0].get_title(loc="left")))
    return blocks.plots(items, kind)
