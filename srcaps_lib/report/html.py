"""Pieces of a page. Jinja escapes every text that goes into them."""

import base64
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import torch
from jinja2 import Environment, PackageLoader
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from srcaps_lib.errors import SettingsError
from srcaps_lib.images.tensors import encode
from srcaps_lib.report.rendering import as_png
from srcaps_lib.workbook.crops import coloured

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


def colour_key(low: str, high: str, colours: str = "magma") -> Markup:
    return blocks.colour_key(image_source(coloured(torch.linspace(0, 1, 64)[None], colours)), low, high)


def plots(figures: list[Figure], kind: str = "plots") -> Markup:
    """Separate pictures, not one with panels, so that they wrap on a narrow screen."""
    return blocks.plots([(_png_source(as_png(figure)), _title_of(figure)) for figure in figures], kind)


def _title_of(figure: Figure) -> str:
    titles = [figure.get_suptitle()]
    for axes in figure.axes[:1]:
        titles += [axes.get_title(loc="left"), axes.get_title()]
    return next(filter(None, titles), "")


def as_section(part: Section | Figure | Axes | pd.DataFrame | pd.Series, title: str | None) -> Section:
    """What a user adds to a report."""
    if isinstance(part, Section):
        return replace(part, title=title or part.title)
    if isinstance(part, Figure | Axes):
        figure: Any = part.get_figure(root=True)
        return Section(title or _title_of(figure) or "Figure", plots([figure], "single"))
    if isinstance(part, pd.DataFrame | pd.Series):
        return Section(title or "Table", _table(pd.DataFrame(part)), part.to_string())
    raise SettingsError(f"A report takes pictures(...), a matplotlib figure or a DataFrame, not {type(part).__name__}.")


def _table(frame: pd.DataFrame) -> Markup:
    has_row_names = any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index)
    if has_row_names:
        frame = frame.reset_index(allow_duplicates=True)
    headers = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    return blocks.table(headers, [list(map(_cell, row)) for row in frame.itertuples(index=False)])


def _cell(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    return f"{value:.6g}" if isinstance(value, float) else str(value)
