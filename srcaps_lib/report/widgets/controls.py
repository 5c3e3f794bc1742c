"""Controls whose labels are not cut short, in rows that wrap."""

from collections.abc import Sequence
from typing import Any

import ipywidgets

WIDE_LABEL = {"description_width": "initial"}
# For a menu of names, which is as wide as its longest.
WHOLE_NAMES = {"style": WIDE_LABEL, "layout": {"width": "auto", "min_width": "200px", "max_width": "100%"}}


def slider(description: str, value: float, low: float, high: float, step: float) -> Any:
    kind = ipywidgets.IntSlider if isinstance(step, int) else ipywidgets.FloatSlider
    return kind(value, min=low, max=high, step=step, description=description, style=WIDE_LABEL)


def row(controls: Sequence[Any]) -> Any:
    return ipywidgets.Box(list(controls), layout={"flex_flow": "row wrap", "grid_gap": "4px 16px"})
