"""Scores of methods that exist already: bicubic, stored networks, and folders of images from other tools."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace

import pandas as pd
from torch import nn

from srcaps_lib.base import workbook
from srcaps_lib.base.errors import SettingsError, unknown
from srcaps_lib.base.hardware import find_device
from srcaps_lib.base.progress import Progress
from srcaps_lib.config import Settings
from srcaps_lib.data.cache import ImageSet
from srcaps_lib.data.degradation import NONE
from srcaps_lib.data.outputs import output_reader
from srcaps_lib.data.splits import load_tests
from srcaps_lib.experiments.caveats import history_in_words
from srcaps_lib.experiments.cost_meter import CostMeter
from srcaps_lib.experiments.crop_choice import chosen_crop
from srcaps_lib.experiments.designs import BICUBIC, Condition, check_labels
from srcaps_lib.experiments.results import Draw, Results
from srcaps_lib.models.description import describe, note_down
from srcaps_lib.models.layers import Bicubic
from srcaps_lib.runs import Run
from srcaps_lib.upscale.loading import check_is_testable, find_run, load_as_set
from srcaps_lib.upscale.scoring import network_method, score_set, try_metrics

_ANY_SCALE = "{scale}"


@dataclass(frozen=True)
class _Opened:
    draw: Draw  # Without its scores.
    notes: list[str]  # What a report must say of it.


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


def _of_network(arm: str, network: nn.Module, seed: int | None = None) -> _Opened:
    return _Opened(Draw(arm, seed, network=network, origin=describe(network).origin), _notes(arm, network))


def _open_module(arm: str, module: nn.Module, settings: Settings, tests: tuple[ImageSet, ...]) -> _Opened:
    network = copy.deepcopy(module)  # The user's own stays on its device, and may train on.
    describe(network)
    note_down(network, name=arm)
    check_is_testable(describe(network), settings.scale, tests)
    return _of_network(arm, network.to(find_device(settings.device)))


def _open(arm: str, source: str, settings: Settings, tests: tuple[ImageSet, ...]) -> list[_Opened]:
    """What one entry of `methods` stands for. A folder of seeds gives one method for each."""
    if source.lower() == BICUBIC:
        return [_Opened(Draw(arm, None, network=open_network(source, settings)), [])]
    if arm == BICUBIC:
        raise SettingsError(f"The name {BICUBIC} means interpolation. Give that method another.")
    source = source.replace(_ANY_SCALE, str(settings.scale))
    path = workbook.method_path(source)
    if len(runs := Run.at(path)) > 1:
        return [_open_stored(arm, str(run.folder), settings, tests, run.config.seed) for run in runs]
    if runs or path.is_file():
        return [_open_stored(arm, source, settings, tests)]
    if path.is_dir():
        readers = {images.name: output_reader(path, images) for images in tests}
        draw = Draw(arm, None, read_output=lambda images, entry: readers[images.name](entry))
        notes = [_unchecked(arm)]
        if tests[0].degradation != NONE:
            notes.append(
                f"{arm} is a folder of images, so it did not get the inputs under {tests[0].degradation} that the "
                "networks got. If it was made from clean ones, it has an unfair lead."
            )
        return [_Opened(draw, notes)]
    known = BICUBIC, *workbook.SHIPPED_MODELS
    raise SettingsError(f"{unknown('method', source, known)} There is no file or folder {path} either.")


def _open_stored(
    arm: str, source: str, settings: Settings, tests: tuple[ImageSet, ...], seed: int | None = None
) -> _Opened:
    opened, run = _of_network(arm, open_network(source, settings, tests), seed), find_run(source)
    if run and run.has_edited_network:
        opened.notes.append(f"The code of {arm}'s network has changed since it was trained.")
    return opened


def compare_under_each(conditions: list[Condition], modules: Mapping[str, nn.Module]) -> list[Results]:
    """Across scales, each method is scored at those that it has."""
    every_scale = {condition.request.settings.scale for condition in conditions}
    meter = CostMeter(find_device(conditions[0].request.settings.device))
    check_labels(conditions[0].request.settings, conditions[0].request.settings.methods)
    scales = {
        arm: _scales_of(modules.get(arm, source), conditions[0].request.settings, every_scale)
        for arm, source in conditions[0].request.settings.methods.items()
    }
    groups = []
    for request, label, position in conditions:
        settings = request.settings
        present = {arm: source for arm, source in settings.methods.items() if settings.scale in scales[arm]}
        if not present:
            raise SettingsError(f"None of the methods enlarges x{settings.scale}.")
        results = compare_methods(settings.changed(methods=present), modules)
        results.condition, results.position, results.meter = label, position, meter
        if absent := [arm for arm in settings.methods if arm not in present]:
            results.notes.append(f"Left out, since they have nothing for x{settings.scale}: {', '.join(absent)}.")
        groups.append(results)
    return groups


def _scales_of(method: str | nn.Module, settings: Settings, asked: set[int]) -> set[int]:
    """If it has none of those asked for, all of them, so that opening it says what is wrong."""
    if len(asked) == 1 or (isinstance(method, str) and method.lower() == BICUBIC):
        return asked
    if isinstance(method, nn.Module):
        found = {describe(copy.deepcopy(method)).scale}
    elif _ANY_SCALE in method:
        found = {scale for scale in asked if workbook.method_path(method.replace(_ANY_SCALE, str(scale))).exists()}
    elif runs := Run.at(workbook.method_path(method)):
        found = {runs[0].config.recipe.budget.scale}
    elif workbook.method_path(method).is_file():
        found = {describe(load_as_set(method, settings)).scale}
    else:
        found = asked
    return found & asked or asked


def compare_methods(settings: Settings, modules: Mapping[str, nn.Module] | None = None) -> Results:
    """Scores every method on `test_data`, against the first. `modules` stand in for the methods of their names."""
    metrics = try_metrics(settings.scored)
    tests = load_tests(
        settings.test_data, settings.scale, settings.cache_folder, settings.white_level, settings.test_degradation
    )
    crop = chosen_crop(settings.crop, tests)
    opened: list[_Opened] = []
    for arm, source in settings.methods.items():
        if modules and arm in modules:
            opened.append(_open_module(arm, modules[arm], settings, tests))
        else:
            opened += _open(arm, source, settings, tests)

    progress, draws = Progress(len(tests) * len(opened)), []
    for draw in (each.draw for each in opened):
        method = draw.read_output or network_method(draw.network)  # type: ignore[arg-type]
        tables = []
        for images in tests:
            task = draw.arm, draw.seed, images.name
            progress.update(task, 0, draw.arm)
            tables.append(score_set(method, images, metrics, find_device(settings.device)))
            progress.finish(task, f"{draw.arm} on {images.name}: scored")
        draws.append(replace(draw, scores=pd.concat(tables)))

    notes = [note for each in opened for note in each.notes] + [note for images in tests for note in images.notes]
    first, *others = settings.methods
    return Results(
        draws,
        controls=dict.fromkeys(others, first),
        primary=(tests[0].name, *settings.primary),
        tests=tests,
        margin=settings.margin,
        crop=crop,
        notes=list(dict.fromkeys(notes)),
    )
