"""Controls above a picture that follows them, and follows the bench."""

from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets
from IPython.display import display
from markupsafe import Markup
from traitlets import All

from srcaps_lib.errors import WorkbookError
from srcaps_lib.report.html import Section, blocks, section, styled
from srcaps_lib.report.widgets.bench import Bench
from srcaps_lib.report.widgets.controls import row
from srcaps_lib.workbook.progress import is_interactive

# The delay keeps a quick redraw from flickering.
_FADING = "<style>.srcaps-outdated { opacity: .15; transition: opacity 0s .4s; }</style>"


class Panel:
    """`draw` reads the values of `controls` and of the bench's. `header` and `below` are only laid out with it."""

    def __init__(
        self,
        bench: Bench,
        title: str,
        draw: Callable[[], Markup],
        controls: Sequence[Any],
        header: Sequence[Any] = (),
        below: Sequence["Panel"] = (),
    ) -> None:
        self.bench, self.title, self.draw, self.controls, self.below = bench, title, draw, controls, below
        self.picture = ipywidgets.HTML()
        self.box: Any = ipywidgets.VBox([*header, row(controls), self.picture, *(panel.box for panel in below)])
        for control in (*controls, *bench.controls):
            # traitlets calls those that watch all types of event last, so every panel fades before any is redrawn.
            control.observe(lambda _: self.picture.add_class("srcaps-outdated"), "value")
            control.observe(self.refresh, "value", All)

    def refresh(self, change: object = None) -> None:
        try:
            body = self.draw()
        except Exception as error:  # In a callback it would only reach the log, and leave the last picture standing.
            body = blocks.notes([_in_words(error)])
        self.picture.value = _FADING + styled(body)
        self.picture.remove_class("srcaps-outdated")

    def still(self) -> Section:
        """For a page that has no live controls."""
        sliders = (control for control in self.controls if hasattr(control, "step"))
        values = blocks.caption(" · ".join(f"{slider.description}: {slider.value:g}" for slider in sliders))
        return section(self.title, self.draw(), values, *(panel.still().body for panel in self.below))

    def _ipython_display_(self) -> None:
        if not is_interactive():
            display(self.still())
            return
        for panel in (self, *self.below):
            panel.refresh()
        Bench.on_screen.append(self.box)
        display(self.box)


def _in_words(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "A file that this picture needs is gone. Run all cells again."
    return str(error) if isinstance(error, WorkbookError) else f"{type(error).__name__}: {error}"
