"""The image and the methods that the explorer's panels share."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, ClassVar

import ipywidgets
from torch import Tensor, nn

from srcaps_lib.errors import StorageError
from srcaps_lib.images import bicubic, downscale
from srcaps_lib.images.resizing import crop_to_multiple
from srcaps_lib.report.widgets.controls import WHOLE_NAMES, row, slider
from srcaps_lib.report.widgets.own_pictures import OwnPictures
from srcaps_lib.upscale import upscale
from srcaps_lib.workbook import paths
from srcaps_lib.workbook.crops import Window, busiest_window
from srcaps_lib.workbook.data.splits import load_tests
from srcaps_lib.workbook.runs import TUNING_SEED, Run
from srcaps_lib.workbook.runs.finding import all_runs
from srcaps_lib.workbook.settings import read_request
from srcaps_lib.workbook.storage import numbered
from srcaps_lib.workbook.studies.evaluation import open_network
from srcaps_lib.workbook.studies.inventory import labels

Pair = tuple[Tensor, Tensor]


class Bench:
    """Offers `methods`, then every finished run in the output folder. Results are computed when first shown."""

    on_screen: ClassVar[list[Any]] = []  # The boxes of the panels that a notebook shows.

    def __init__(self, **parameters: Any) -> None:
        while self.on_screen:  # They would go on showing the last bench, beside panels that show this one.
            self.on_screen.pop().children = [ipywidgets.Label("There is a new bench. Run this cell again.")]
        settings = read_request(parameters, "explore").settings
        self.settings, self.scale = settings, settings.scale
        self.sources = dict(settings.methods)
        left_out = [name for name, source in self.sources.items() if self.scale != 4 and source in paths.SHIPPED_MODELS]
        for name in left_out:
            del self.sources[name]
        chosen = tuple(self.sources)
        self.runs = _finished_runs(settings.outputs, self.scale)
        self.sources |= self.runs
        self.pairs: dict[str, Callable[[], Pair]] = {
            f"{images.name}/{entry.name}": cache(partial(images.pair, entry))
            for images in load_tests(settings.test_data, self.scale, settings.cache_folder, settings.white_level)
            for entry in images.entries
        }
        self.model, self.output = cache(self._load), lru_cache(32)(self._enlarge)
        for name in chosen:
            self.model(name)  # A wrong name stops here, not inside a control.

        self.methods = ipywidgets.SelectMultiple(
            options=list(self.sources), value=chosen, description="Methods", **WHOLE_NAMES
        )
        self.image = ipywidgets.Dropdown(options=list(self.pairs), description="Image", **WHOLE_NAMES)
        self.own = OwnPictures(self._add_picture, settings.white_level)
        self.side = slider("Window (px)", 96, 24, 192, 12)
        _, rows, columns = busiest_window(self.pair[1] - bicubic(self.pair[0], self.scale), self.side.value)
        room = [max(length - self.side.value, 1) for length in self.pair[1].shape[1:]]
        self.down = slider("Down", rows.start / room[0], 0, 1, 0.01)
        self.across = slider("Across", columns.start / room[1], 0, 1, 0.01)
        self.controls = [self.methods, self.image, self.across, self.down, self.side]
        self.rows = [row(self.controls[:2]), self.own.box, row(self.controls[2:])]
        self.notes = [f"{name} is left out, since it enlarges x4 and scale is {self.scale}." for name in left_out]

    @property
    def pair(self) -> Pair:
        """The chosen image's LR and HR."""
        return self.pairs[self.image.value]()

    @property
    def window(self) -> Window:
        """In HR pixels, on the grid of the LR ones."""
        size = self.pair[1].shape[1:]
        side = min(self.side.value, *size)
        places = zip((self.down.value, self.across.value), size, strict=True)
        top, left = (round(share * (length - side) / self.scale) * self.scale for share, length in places)
        return slice(None), slice(top, top + side), slice(left, left + side)

    def _load(self, name: str) -> nn.Module:
        if name in self.runs and not Path(self.runs[name]).exists():
            raise StorageError(f"{name} is no longer there. Run all cells again to list the runs anew.")
        return open_network(self.sources.get(name, name), self.settings)

    def _enlarge(self, method: str, image: str) -> Tensor:
        return upscale(self.model(method), self.pairs[image]()[0])

    def _add_picture(self, name: str, image: Tensor) -> None:
        """It is the HR image: it is shrunk, and the methods try to restore it."""
        name = next(free for free in numbered(name) if free not in self.pairs)
        hr = crop_to_multiple(image, self.scale)
        self.pairs = {name: cache(lambda: (downscale(hr, self.scale), hr))} | self.pairs
        self.image.options = list(self.pairs)  # New options select the first.


def _finished_runs(outputs: Path, scale: int) -> dict[str, str]:
    """Their folders by their labels, without tuning trials. Smoke tests are labelled apart, and come last."""
    real: list[Run] = []
    smoke_tests: list[Run] = []
    for run in all_runs(outputs):
        with suppress(StorageError):
            if run.is_done and run.config.seed != TUNING_SEED and run.config.recipe.budget.scale == scale:
                (smoke_tests if run.config.recipe.budget.is_smoke_test else real).append(run)
    return _by_label(real) | _by_label(smoke_tests, " (smoke test)")


def _by_label(runs: list[Run], ending: str = "") -> dict[str, str]:
    labelled = zip(labels([run.config for run in runs]), runs, strict=True)
    return dict(sorted((f"{label}, seed {run.config.seed}{ending}", str(run.folder)) for label, run in labelled))
