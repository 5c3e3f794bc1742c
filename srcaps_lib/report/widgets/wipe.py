"""A wipe whose controls live in the kernel, so that a redraw keeps them and a saved view can read them."""

from functools import partial

import ipywidgets
from markupsafe import Markup

from srcaps_lib.report.html import Section, blocks, image_source
from srcaps_lib.report.views.pictures import REFERENCE
from srcaps_lib.report.widgets.bench import Bench
from srcaps_lib.report.widgets.controls import WHOLE_NAMES, slider
from srcaps_lib.report.widgets.panel import Panel


class Wipe(Panel):
    def __init__(self, bench: Bench) -> None:
        self.left, self.right = (ipywidgets.Dropdown(description=side, **WHOLE_NAMES) for side in ("Left", "Right"))
        self.position, flip = slider("Wipe", 50, 0, 100, 1), ipywidgets.Button(description="Flip")
        flip.on_click(lambda _: setattr(self.position, "value", 0 if self.position.value > 50 else 100))
        controls = [self.left, self.right, self.position, flip]
        super().__init__(bench, "Wipe", partial(self._wipe, has_controls=False), controls)
        bench.methods.observe(self._offer_methods, "value")
        self._offer_methods()

    def _offer_methods(self, change: object = None) -> None:
        """A side keeps its method while that is chosen. Otherwise it takes the last that the other does not show."""
        names = [REFERENCE, *self.bench.methods.value]
        for side, other in ((self.right, self.left), (self.left, self.right)):
            preferred = (side.value, *(name for name in reversed(names) if name != other.value), REFERENCE)
            side.options = names
            side.value = next(name for name in preferred if name in names)

    def _wipe(self, has_controls: bool) -> Markup:
        bench, sides = self.bench, (self.left.value, self.right.value)
        images = {
            name: bench.pair[1] if name == REFERENCE else bench.output(name, bench.image.value)
            for name in (self.left.options if has_controls else sides)
        }
        sources = {name: image_source(image[bench.window]) for name, image in images.items()}
        return blocks.wipe(sources, *sides, self.position.value, has_controls)

    def still(self) -> Section:
        return Section(self.title, self._wipe(has_controls=True))
