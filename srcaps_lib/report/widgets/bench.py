"""The image and the methods that the explorer's panels share."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import ipywidgets
from torch import Tensor, nn

from srcaps_lib.base.errors import DataError, SettingsError, StorageError
from srcaps_lib.base.hardware import find_device
from srcaps_lib.config import settings_for
from srcaps_lib.data.splits import load_tests
from srcaps_lib.experiments.designs import BICUBIC
from srcaps_lib.experiments.evaluation import PRETRAINED, arm_names
from srcaps_lib.images import IMAGE_SUFFIXES, bicubic, crop_to_multiple, downscale, read_image
from srcaps_lib.images.crops import Window, busiest_window
from srcaps_lib.models import scale_of
from srcaps_lib.models.layers import Bicubic
from srcaps_lib.report.widgets.panel import WIDE_LABEL, slider
from srcaps_lib.runs.shelf import all_runs
from srcaps_lib.upscale import load_model, upscale

_LARGEST_UPLOAD_SIDE, _SMALLEST_UPLOAD_SIDE = 1200, 48
Pair = tuple[Tensor, Tensor]


class Bench:
    """Offers `methods`, then every finished run in the output folder. Results are computed when first shown."""

    def __init__(self, **parameters: Any) -> None:
        settings = settings_for("explore", parameters)
        self.settings, self.scale = settings, settings.scale
        self.sources = dict(zip(arm_names(settings.methods), settings.methods, strict=True))
        if self.scale != 4:
            self.sources.pop(PRETRAINED, None)
        chosen = tuple(self.sources)
        for run in all_runs(settings.outputs):
            with suppress(StorageError):
                if run.is_done and run.config.recipe.budget.scale == self.scale:
                    name = f"{run.config.recipe.label} · {run.folder.parent.name[-6:]} {run.folder.name}"
                    self.sources[name] = str(run.folder)
        self.pairs: dict[str, Callable[[], Pair]] = {
            f"{images.name}/{entry.name}": cache(partial(images.pair, entry))
            for images in load_tests(settings.test_data, self.scale, settings.cache_folder, settings.white_level)
            for entry in images.entries
        }
        self.model, self.output = cache(self._load), lru_cache(32)(self._enlarge)
        for name in chosen:
            self.model(name)  # A wrong name stops here, not inside a control.

        self.methods = ipywidgets.SelectMultiple(
            options=list(self.sources), value=chosen, description="Methods", rows=4
        )
        self.image = ipywidgets.Dropdown(options=list(self.pairs), description="Image", style=WIDE_LABEL)
        self.upload = ipywidgets.FileUpload(accept=",".join(IMAGE_SUFFIXES), description="Upload")
        self.message = ipywidgets.Label()
        self.side = slider("Window (px)", 96, 24, 192, 12)
        _, rows, columns = busiest_window(self.pair[1] - bicubic(self.pair[0], self.scale), self.side.value)
        room = [max(length - self.side.value, 1) for length in self.pair[1].shape[1:]]
        self.down = slider("Down", rows.start / room[0], 0, 1, 0.01)
        self.across = slider("Across", columns.start / room[1], 0, 1, 0.01)
        self.upload.observe(self._receive, "value")

    @property
    def placing(self) -> list[Any]:
        """The controls that decide which pixels are in view."""
        return [self.image, self.across, self.down, self.side]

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
        model = Bicubic(self.scale) if name == BICUBIC else load_model(self.sources[name])
        if scale_of(model) != self.scale:
            raise SettingsError(f"{name} enlarges x{scale_of(model)}, but scale is {self.scale}.")
        return model.to(find_device(self.settings.device))

    def _enlarge(self, method: str, image: str) -> Tensor:
        return upscale(self.model(method), self.pairs[image]()[0])

    def _receive(self, change: Any) -> None:
        """An upload is the HR image: its middle is shrunk, and the methods try to restore it."""
        for file in change.new:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "upload")
                path.write_bytes(file["content"])
                try:
                    hr = read_image(path)
                except DataError as error:
                    self.message.value = str(error).replace(str(path), file["name"])
                    continue
            if min(hr.shape[1:]) < _SMALLEST_UPLOAD_SIDE:
                self.message.value = f"{file['name']} must be at least {_SMALLEST_UPLOAD_SIDE} px on each side."
                continue
            top, left = (max(length - _LARGEST_UPLOAD_SIDE, 0) // 2 for length in hr.shape[1:])
            hr = crop_to_multiple(
                hr[:, top : top + _LARGEST_UPLOAD_SIDE, left : left + _LARGEST_UPLOAD_SIDE], self.scale
            )
            name = f"upload {len(self.pairs) + 1}: {file['name']}"
            self.pairs[name] = partial(tuple, (downscale(hr, self.scale), hr.clone()))  # type: ignore[assignment]
            self.image.options, self.message.value = list(self.pairs), ""
            self.image.value = name
