"""The pictures and the trained weights that a study's arms begin with. Each is loaded and checked once."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from srcaps_lib.errors import SettingsError
from srcaps_lib.upscale.loading import check_is_testable
from srcaps_lib.upscale.scoring import fits, missing_reason
from srcaps_lib.workbook.data.splits import Splits, load_splits
from srcaps_lib.workbook.paths import short_name
from srcaps_lib.workbook.runs import Run
from srcaps_lib.workbook.settings.settings import Settings
from srcaps_lib.workbook.studies.crop_choice import chosen_crop
from srcaps_lib.workbook.training.starts import Start, open_start, seeds_in


def _data_arguments(settings: Settings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in inspect.signature(load_splits).parameters}


def load_data(settings: Settings) -> Splits:
    return load_splits(**_data_arguments(settings))


@dataclass
class Inputs:
    _splits: dict[tuple[Any, ...], Splits] = field(default_factory=dict)
    _starts: dict[tuple[Any, ...], Start] = field(default_factory=dict)

    def data(self, arm: Settings) -> Splits:
        # The cache's path follows the current folder, which is another in a search's trials.
        key = tuple(value for name, value in _data_arguments(arm).items() if name != "cache_folder")
        if key not in self._splits:
            self._splits[key] = _checked_data(arm)
        return self._splits[key]

    def start(self, arm: Settings, seed: int | None = None) -> Start | None:
        """Of a folder of seeds, the first serves for planning and for tuning."""
        if not arm.fine_tunes:
            return None
        runs = seeds_in(arm.start)
        if not runs:
            return self._opened(arm, None)
        first = min(runs)
        own = self._opened(arm, runs[seed if seed in runs else first])
        return replace(own, first_of_seeds=self._opened(arm, runs[first]).checksum)

    def _opened(self, arm: Settings, run: Run | None) -> Start:
        key = arm.start, run, arm.scale, arm.test_data, arm.given.get("model"), repr(arm.given_keywords)
        if key not in self._starts:
            start = open_start(arm, run)
            check_is_testable(start.description, start.description.scale, self.data(arm).tests)
            self._starts[key] = start
        return self._starts[key]


def _checked_data(arm: Settings) -> Splits:
    data, (protocol, metric) = load_data(arm), arm.primary
    images = data.tests[0]
    if not fits(max(map(images.shorter_side, images.entries)), images.scale, protocol, metric):
        raise SettingsError(f"primary_metric {metric} fits no image of {images.name}: {missing_reason(metric)}.")
    chosen_crop(arm.crop, data.tests)  # Raises now, and not after the training.
    return data


def check_has_its_seeds(arm: Settings, seeds: Iterable[int]) -> None:
    present = seeds_in(arm.start) if arm.fine_tunes else {}
    if present and (missing := [seed for seed in seeds if seed not in present]):
        raise SettingsError(
            f"Each seed continues from the same seed of {short_name(arm.start)}, which has no seed {missing[0]}. "
            "Train it with more seeds, ask for fewer, or name one seed for all to share."
        )
