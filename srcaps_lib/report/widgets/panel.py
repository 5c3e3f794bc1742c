"""Controls above a picture that follows them."""

from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets
from IPython.display import display
from markupsafe import Markup

from srcaps_lib.base.errors import WorkbookError
from srcaps_lib.base.progress import is_interactive
from srcaps_lib.report.html import Section, blocks, styled

WIDE_LABEL = {"description_width": "initial"}


class Panel:
    """`draw` reads the controls' values. The picture also follows `watched`, which another panel shows."""

    def __init__(
        self, title: str, draw: Callable[[], Markup], controls: Sequence[Any], watched: Sequence[Any] = ()
    ) -> None:
        self.title, self.draw, self.controls = title, draw, controls
        self.picture = ipywidgets.HTML()
        for control in (*controls, *watched):
            control.observe(self.refresh, "value")

    def refresh(self, change: object = None) -> None:
        try:
            self.picture.value = styled(self.draw())
        except WorkbookError as error:  # An error in a callback would only reach the browser's log.
            self.picture.value = styled(blocks.notes([str(error)]))

    def still(self) -> Section:
        return Section(self.title, self.draw())

    def _ipython_display_(self) -> None:
        if not is_interactive():
            display(self.still())
            return
        self.refresh()
        controls = ipywidgets.Box(list(self.controls), layout={"flex_flow": "row wrap", "grid_gap": "4px 16px"})
        display(ipywidgets.VBox([controls, self.picture]))


def slider(description: str, value: float, low: float, high: float, step: float) -> Any:
    kind = ipywidgets.IntSlider if isinstance(step, int) else ipywidgets.FloatSlider
    return kind(value, min=low, max=high, step=step, description=description, style=WIDE_LABEL)
