"""Scores of methods that exist already: bicubic, stored networks, and folders of images from other tools."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import pandas as pd
from torch import nn

from srcaps_lib.errors import DataError, SettingsError, unknown
from srcaps_lib.metrics.scoring import MetricKey
from srcaps_lib.models.layers import Bicubic
from srcaps_lib.upscale.loading import check_is_testable, kept_step, load_as_set
from srcaps_lib.upscale.probe_picture import try_pixel_ranges
from srcaps_lib.upscale.scoring import metric_versions, network_method, score_set
from srcaps_lib.workbook import paths
from srcaps_lib.workbook.data.cache import ImageSet
from srcaps_lib.workbook.data.degradation import NONE
from srcaps_lib.workbook.data.outputs import output_reader
from srcaps_lib.workbook.data.splits import load_tests
from srcaps_lib.workbook.hardware import find_device
from srcaps_lib.workbook.networks.description import describe, note_down
from srcaps_lib.workbook.networks.probing import copy_of
from srcaps_lib.workbook.own_code.faults import explained
from srcaps_lib.workbook.progress import Progress
from srcaps_lib.workbook.runs import Run
from srcaps_lib.workbook.settings import Settings
from srcaps_lib.workbook.settings.request import Request
from srcaps_lib.workbook.studies.caveats import history_in_words
from srcaps_lib.workbook.studies.cost_meter import CostMeter
from srcaps_lib.workbook.studies.crop_choice import chosen_crop
from srcaps_lib.workbook.studies.designs import BICUBIC, Condition, check_labels
from srcaps_lib.workbook.studies.inventory import labels
from srcaps_lib.workbook.studies.linear_filter import LinearFilter, linear_filter_folder
from srcaps_lib.workbook.studies.results import MEASURE, Replicate, Results

_ANY_SCALE = "{scale}"
_FIRST_FORMAT_WITH_A_FILTER = 4


@dataclass(frozen=True)
class _Opened:
    replicate: Replicate  # Without its scores.
    notes: list[str]  # What a report must say of it.


def open_network(source: str, settings: Settings, tests: tuple[ImageSet, ...] = ()) -> nn.Module:
    """Bicubic, or whatever `load_model` opens, on the chosen device."""
    network = Bicubic(settings.scale) if source.lower() == BICUBIC else load_as_set(source, settings)
    check_is_testable(describe(network), settings.scale, tests)
    if describe(network).is_edited:
        raise SettingsError(f"{describe(network).notes[0]} Its weights now compute something else, so undo the edit.")
    return network.to(find_device(settings.device))


def _unchecked(arm: str) -> str:
    return f"Whether {arm} was trained on the test pictures cannot be checked."


def _notes(arm: str, network: nn.Module) -> list[str]:
    description = describe(network)
    notes = [*description.notes, *history_in_words(arm, description)]
    if description.has_unknown_pictures:
        notes.append(_unchecked(arm))
    return notes


def _of_network(
    arm: str, network: nn.Module, settings: Settings, run: Run | None = None, seed: int | None = None
) -> _Opened:
    replicate = Replicate(arm, seed, scored_run=run, network=network, origin=describe(network).origin)
    return _Opened(replicate, _notes(settings.labels.get(arm, arm), network))


def _open_module(arm: str, module: nn.Module, settings: Settings, tests: tuple[ImageSet, ...]) -> _Opened:
    network = copy_of(module)  # The user's own stays on its device, and may train on.
    describe(network)
    note_down(network, name=arm)
    check_is_testable(describe(network), settings.scale, tests)
    if describe(network).architecture is None:  # Any other was tried when it was opened, or was trained here.
        with explained(f"{arm} cannot enlarge a picture of 40x40"):
            reading, note = try_pixel_ranges(network, settings.scale)
        note_down(network, notes=(f"{settings.labels.get(arm, arm)}: {note}",) if reading else ())
    return _of_network(arm, network.to(find_device(settings.device)), settings)


def _open(arm: str, source: str, settings: Settings, tests: tuple[ImageSet, ...]) -> list[_Opened]:
    """What one entry of `methods` stands for. A folder of seeds gives one method for each."""
    if source.lower() == BICUBIC:
        return [_Opened(Replicate(arm, None, network=open_network(source, settings)), [])]
    if arm == BICUBIC:
        raise SettingsError(f"The name {BICUBIC} means interpolation. Give that method another.")
    source = source.replace(_ANY_SCALE, str(settings.scale))
    path = paths.method_path(source)
    if len(runs := Run.at(path)) > 1:
        return [
            _of_network(arm, open_network(str(run.folder), settings, tests), settings, run, run.config.seed)
            for run in runs
        ]
    if runs or path.is_file() or kept_step(path):
        return [_of_network(arm, open_network(source, settings, tests), settings, runs[0] if runs else None)]
    if path.is_dir():
        readers = {images.name: output_reader(path, images) for images in tests}
        replicate = Replicate(arm, None, read_output=lambda images, entry: readers[images.name](entry))
        notes = [_unchecked(settings.labels.get(arm, arm))]
        if (degradation := tests[0].degradation) != NONE:
            if not settings.images_saw_degradation:
                raise SettingsError(
                    f"{arm} is a folder of images, and may have been made from other inputs than those under the "
                    f"test_degradation {degradation}. If it was made from these, set images_saw_degradation to true. "
                    "To get them, evaluate bicubic with save_images: they are then in images/inputs."
                )
            notes.append(f"That {arm} was made from the inputs under {degradation} is this report's author's word.")
        return [_Opened(replicate, notes)]
    known = BICUBIC, *paths.SHIPPED_MODELS
    raise SettingsError(f"{unknown('method', source, known)} There is no file or folder {path} either.")


def compare_under_each(conditions: dict[Condition, Request], modules: Mapping[str, nn.Module]) -> list[Results]:
    """Across scales, each method is scored at those that it has."""
    every_scale = {request.settings.scale for request in conditions.values()}
    first = next(iter(conditions.values())).settings
    meter = CostMeter(find_device(first.device))
    check_labels(first, [*first.methods, *(f"{arm}+" for arm in first.methods if first.ensemble)])
    scales = {arm: _scales_of(modules.get(arm, source), first, every_scale) for arm, source in first.methods.items()}
    groups = []
    for condition, request in conditions.items():
        settings = request.settings
        present = {arm: source for arm, source in settings.methods.items() if settings.scale in scales[arm]}
        if not present:
            raise SettingsError(f"None of the methods enlarges x{settings.scale}.")
        results = compare_methods(settings.changed(methods=present), modules)
        notes = list(results.notes)
        if absent := [results.name(arm) for arm in settings.methods if arm not in present]:
            notes.append(f"Left out, since they have nothing for x{settings.scale}: {', '.join(absent)}.")
        groups.append(replace(results, condition=condition, meter=meter, notes=notes))
    return groups


def _scales_of(method: str | nn.Module, settings: Settings, asked: set[int]) -> set[int]:
    """If it has none of those asked for, all of them, so that opening it says what is wrong."""
    if len(asked) == 1 or (isinstance(method, str) and method.lower() == BICUBIC):
        return asked
    if isinstance(method, nn.Module):
        found = {describe(copy_of(method)).scale}
    elif _ANY_SCALE in method:
        found = {scale for scale in asked if paths.method_path(method.replace(_ANY_SCALE, str(scale))).exists()}
    elif runs := Run.at(paths.method_path(method)):
        found = {runs[0].config.recipe.budget.scale}
    elif paths.method_path(method).is_file():
        found = {describe(load_as_set(method, settings)).scale}
    else:
        found = asked
    return found & asked or asked


def compare_methods(settings: Settings, modules: Mapping[str, nn.Module] | None = None) -> Results:
    """Scores every method on `test_data`, against the first. `modules` stand in for the methods of their names."""
    metrics = metric_versions(settings.scored)
    tests = load_tests(
        settings.test_data, settings.scale, settings.cache_folder, settings.white_level, settings.test_degradation
    )
    crop = chosen_crop(settings.crop, tests)
    settings = settings.changed(labels=_names_of_runs(settings, modules or {}) | settings.labels)
    opened: list[_Opened] = []
    for arm, source in settings.methods.items():
        if modules and arm in modules:
            opened.append(_open_module(arm, modules[arm], settings, tests))
        else:
            opened += _open(arm, source, settings, tests)

    unscored = [each.replicate for each in opened]
    if settings.ensemble:
        unscored = [each for replicate in unscored for each in _with_its_ensemble(replicate, settings)]

    progress, replicates = Progress(len(tests) * len(unscored)), []
    for replicate in unscored:
        method = replicate.read_output or network_method(replicate.network)  # type: ignore[arg-type]
        tables = []
        for images in tests:
            task = replicate.arm, replicate.seed, images.name
            progress.update(task, 0, replicate.arm)
            try:
                tables.append(score_set(method, images, metrics, find_device(settings.device)))
            except DataError as error:
                raise DataError(f"{replicate.arm} cannot be scored on {images.name}. {error}") from error
            progress.finish(task, f"{replicate.arm} on {images.name}: scored")
        replicates.append(replace(replicate, scores=pd.concat(tables)))

    notes = [note for each in opened for note in each.notes] + [note for images in tests for note in images.notes]
    first, *others = dict.fromkeys(replicate.arm for replicate in replicates)
    if settings.ensemble:
        notes.append("A + marks the mean of a network's results for eight flips and turns, at eight times its cost.")
    results = Results(
        replicates,
        controls=dict.fromkeys(others, first),
        primary=(tests[0].name, *settings.primary),
        tests=tests,
        margin=settings.margin_in_use,
        labels=settings.labels,
        crop=crop,
        notes=list(dict.fromkeys(notes)),
        bicubic_score=_bicubic_score(replicates, tests[0], settings.primary),
    )
    if not results.is_smoke_test and (
        short := [results.name(arm) for arm in results.arms if arm in results.smoke_tests]
    ):
        results = replace(
            results, notes=[*results.notes, f"Smoke tests, whose scores mean nothing: {', '.join(short)}."]
        )
    return _with_linear_filter(results, settings)


def _names_of_runs(settings: Settings, modules: Mapping[str, nn.Module]) -> dict[str, str]:
    """In words, for the methods that would be called by a run's folder and its hash."""
    found = {}
    for arm, source in settings.methods.items():
        runs = [] if arm in modules else Run.at(paths.method_path(source))
        if runs and runs[0].config.recipe.folder_name in arm:
            found[arm] = runs
    names = {
        arm: label if len(runs) > 1 else f"{label} (seed {runs[0].config.seed})"
        for (arm, runs), label in zip(found.items(), labels([runs[0].config for runs in found.values()]), strict=True)
    }
    taken = [*names.values(), *settings.methods, *settings.labels.values()]
    return {arm: name for arm, name in names.items() if taken.count(name) == 1}


def _with_linear_filter(results: Results, settings: Settings) -> Results:
    """A control that is a folder of seeds must have passed it, as in its study."""
    control = results.arms[0]
    if control not in results.judged_runs or control in results.smoke_tests or len(results.judged_runs) == 1:
        return results
    run = results.judged_runs[control][0]
    for outputs in (run.folder.parent.parent.parent, settings.outputs):
        if linear := LinearFilter.stored_in(linear_filter_folder(outputs, run.config.recipe.budget)):
            scores = score_set(network_method(linear), results.tests[0], [settings.primary])
            return replace(results, linear_score=scores.value.mean())
    note = f"Whether {results.name(control)} has passed the best linear filter cannot be checked"
    if run.config.format < _FIRST_FORMAT_WITH_A_FILTER:  # Its study gave verdicts without that.
        return replace(results, notes=[*results.notes, f"{note}."])
    note += ", so there is no verdict. Its study's command stores that filter in linear/, beside runs/."
    return replace(results, has_verdicts=False, notes=[*results.notes, note])


def _bicubic_score(replicates: list[Replicate], images: ImageSet, metric: MetricKey) -> float:
    scored = [replicate.scores for replicate in replicates if replicate.arm == BICUBIC]
    scores = scored[0] if scored else score_set(network_method(Bicubic(images.scale)), images, [metric])
    return scores.set_index(MEASURE).sort_index().value[images.name, *metric].mean()


def _with_its_ensemble(replicate: Replicate, settings: Settings) -> list[Replicate]:
    if replicate.network is None or isinstance(replicate.network, Bicubic):
        return [replicate]
    if f"{replicate.arm}+" in settings.methods:
        raise SettingsError(f"{replicate.arm}+ is the name of {replicate.arm}'s ensemble. Give that method another.")
    method = network_method(replicate.network, ensemble=True)
    return [replicate, replace(replicate, arm=f"{replicate.arm}+", read_output=method, passes=8)]
