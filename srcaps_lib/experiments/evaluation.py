"""Scores of methods that exist already: bicubic, stored networks, and folders of images from other tools."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd
from torch import nn

from srcaps_lib.base import workbook
from srcaps_lib.base.errors import SettingsError, unknown
from srcaps_lib.base.hardware import find_device
from srcaps_lib.base.progress import Progress
from srcaps_lib.config import Settings
from srcaps_lib.data.cache import ImageSet
from srcaps_lib.data.outputs import output_reader
from srcaps_lib.data.splits import load_tests
from srcaps_lib.experiments.caveats import history_in_words
from srcaps_lib.experiments.designs import BICUBIC
from srcaps_lib.experiments.results import Draw, Results
from srcaps_lib.models.description import describe, note_down
from srcaps_lib.models.layers import Bicubic
from srcaps_lib.runs import Run
from srcaps_lib.upscale.loading import check_is_testable, find_run, load_as_set
from srcaps_lib.upscale.scoring import Method, network_method, score_set, try_metrics


@dataclass(frozen=True)
class _Opened:
    method: Method
    notes: list[str]  # What a report must say of it.
    seed: int | None = None
    origin: str | None = None


def open_network(source: str, settings: Settings, tests: tuple[ImageSet, ...] = ()) -> nn.Module:
    """Bicubic, or whatever `load_model` opens, on the chosen device."""
    network = Bicubic(settings.scale) if source.lower() == BICUBIC else load_as_set(source, settings)
    check_is_testable(describe(network), settings.scale, tests)
    return network.to(find_device(settings.device))


def _unchecked(arm: str) -> str:
    return f"Whether {arm} was trained on the test pictures cannot be checked."


def _notes(arm: str, network: nn.Module) -> list[str]:
    description = describe(network)
    notes = [*description.notes, *history_in_words(arm, description)]
    if description.has_unknown_pictures:
        notes.append(_unchecked(arm))
    return notes


def _open_module(arm: str, module: nn.Module, settings: Settings, tests: tuple[ImageSet, ...]) -> _Opened:
    network = copy.deepcopy(module)  # The user's own stays on its device, and may train on.
    describe(network)
    note_down(network, name=arm)
    check_is_testable(describe(network), settings.scale, tests)
    return _Opened(network_method(network.to(find_device(settings.device))), _notes(arm, network))


def _open(arm: str, source: str, settings: Settings, tests: tuple[ImageSet, ...]) -> list[_Opened]:
    """What one entry of `methods` stands for. A folder of seeds gives one method for each."""
    path = workbook.method_path(source)
    if source.lower() == BICUBIC:
        return [_Opened(network_method(open_network(source, settings)), [])]
    if len(runs := Run.at(path)) > 1:
        return [_open_stored(arm, str(run.folder), settings, tests, run.config.seed) for run in runs]
    if runs or path.is_file():
        return [_open_stored(arm, source, settings, tests)]
    if path.is_dir():
        readers = {images.name: output_reader(path, images) for images in tests}
        return [_Opened(lambda images, entry: readers[images.name](entry), [_unchecked(arm)])]
    known = BICUBIC, *workbook.SHIPPED_MODELS
    raise SettingsError(f"{unknown('method', source, known)} There is no file or folder {path} either.")


def _open_stored(
    arm: str, source: str, settings: Settings, tests: tuple[ImageSet, ...], seed: int | None = None
) -> _Opened:
    network, run = open_network(source, settings, tests), find_run(source)
    notes = _notes(arm, network)
    if run and run.has_edited_network:
        notes.append(f"The code of {arm}'s network has changed since it was trained.")
    return _Opened(network_method(network), notes, seed, describe(network).origin)


def compare_methods(settings: Settings, modules: Mapping[str, nn.Module] | None = None) -> Results:
    """Scores every method on `test_data`, against the first. `modules` stand in for the methods of their names."""
    metrics = try_metrics(settings.scored)
    tests = load_tests(
        settings.test_data, settings.scale, settings.cache_folder, settings.white_level, settings.test_degradation
    )
    opened = {}
    for arm, source in settings.methods.items():
        if arm == BICUBIC and source.lower() != BICUBIC:
            raise SettingsError(f"The name {BICUBIC} means interpolation. Give that method another.")
        if modules and arm in modules:
            opened[arm] = [_open_module(arm, modules[arm], settings, tests)]
        else:
            opened[arm] = _open(arm, source, settings, tests)

    progress = Progress(len(tests) * sum(map(len, opened.values())))
    draws, notes = [], []
    for arm, members in opened.items():
        for member in members:
            tables = []
            for images in tests:
                task = arm, member.seed, images.name
                progress.update(task, 0, arm)
                tables.append(score_set(member.method, images, metrics))
                progress.finish(task, f"{arm} on {images.name}: scored")
            draws.append(Draw(arm, member.seed, pd.concat(tables), method=member.method, origin=member.origin))
            notes += member.notes
    notes += [note for images in tests for note in images.notes]
    first, *others = opened
    return Results(
        draws,
        controls=dict.fromkeys(others, first),
        primary=(tests[0].name, *settings.primary),
        tests=tests,
        margin=settings.margin,
        notes=list(dict.fromkeys(notes)),
    )
