"""Scores of methods that exist already: bicubic, stored networks, and folders of images from other tools."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

from torch import nn

from srcaps_lib.base import workbook
from srcaps_lib.base.errors import SettingsError, unknown
from srcaps_lib.base.hardware import find_device
from srcaps_lib.base.progress import Progress
from srcaps_lib.config import Settings
from srcaps_lib.data.cache import ImageSet
from srcaps_lib.data.outputs import output_reader
from srcaps_lib.data.splits import load_tests
from srcaps_lib.experiments.designs import BICUBIC
from srcaps_lib.experiments.results import ArmScores, Results, gather_scores
from srcaps_lib.models import scale_of
from srcaps_lib.models.layers import Bicubic
from srcaps_lib.runs import Run
from srcaps_lib.training.starts import refuse_training_pictures
from srcaps_lib.upscale import find_run, load_model
from srcaps_lib.upscale.scoring import Method, network_method, score_set, try_metrics

_NAMED = (BICUBIC, *workbook.SHIPPED_MODELS)
Opened = tuple[Run | None, Method, list[str]]  # With what a report must say of it.


def _checked(model: nn.Module, name: str, settings: Settings) -> Method:
    if scale_of(model) != settings.scale:
        raise SettingsError(
            f"{name} enlarges x{scale_of(model)}, but scale is {settings.scale}. Change scale or methods."
        )
    return network_method(model.to(find_device(settings.device)))


def open_methods(name: str, arm: str, settings: Settings, tests: tuple[ImageSet, ...]) -> Iterator[Opened]:
    """What one entry of `methods` stands for. A folder of seeds gives one method for each."""
    path, unchecked = workbook.method_path(name), f"Whether {arm} was trained on the test pictures cannot be checked."
    if name.lower() == BICUBIC:
        yield None, network_method(Bicubic(settings.scale)), []
    elif runs := Run.at(path) or list(filter(None, [find_run(path)])):
        for run in runs:
            refuse_training_pictures(name, run.config.train_pictures, tests)
            method = _checked(run.load_model(), name, settings)
            notes = [f"{arm} was trained on {run.config.train_data}: {run.config.recipe.budget}."]
            notes += [f"The code of {arm}'s network has changed since it was trained."] * run.has_edited_network
            yield run, method, notes + [unchecked] * run.config.has_unknown_pictures
    elif path.is_file():
        model = load_model(path)
        yield None, _checked(model, name, settings), [*getattr(model, "notes", ()), unchecked]
    elif path.is_dir():
        readers = {images.name: output_reader(path, images) for images in tests}
        yield None, lambda images, entry: readers[images.name](entry), [unchecked]
    else:
        raise SettingsError(f"{unknown('method', name, _NAMED)} There is no file or folder {path} either.")


def arm_names(methods: tuple[str, ...]) -> list[str]:
    """The shortest endings of the paths that tell them apart. Whole paths would name the user in a shared report."""
    paths = [Path(name.lower()) if name.lower() in _NAMED else workbook.as_named(name) for name in methods]
    if len(set(paths)) < len(paths):
        raise SettingsError("methods names one method twice.")
    parts = list(map(workbook.parts_below_home, paths))

    def ending(path: tuple[str, ...]) -> str:
        length = 2 if path[-1].startswith("seed-") else 1
        while length < len(path) and sum(other[-length:] == path[-length:] for other in parts) > 1:
            length += 1
        return "/".join(path[-length:])

    names = list(map(ending, parts))
    return [name + f" ({number})" * (names.count(name) > 1) for number, name in enumerate(names, start=1)]


def compare_methods(settings: Settings) -> Results:
    """Scores every method on `test_data`. The first method is the one that the others are compared with."""
    metrics = try_metrics(settings.scored)
    tests = load_tests(
        settings.test_data, settings.scale, settings.cache_folder, settings.white_level, settings.test_degradation
    )
    named = zip(arm_names(settings.methods), settings.methods, strict=True)
    opened = {arm: list(open_methods(name, arm, settings, tests)) for arm, name in named}
    progress = Progress(len(tests) * sum(map(len, opened.values())))
    tables: list[ArmScores] = []
    for arm, methods in opened.items():
        for (run, method, _), images in product(methods, tests):
            progress.update(len(tables), 0, arm)
            scores = score_set(method, images, metrics)
            progress.finish(len(tables), f"{arm} on {images.name}: scored")
            tables.append((arm, run.config.seed if run and len(methods) > 1 else None, scores))
    first, *others = opened
    notes = [note for methods in opened.values() for *_, notes in methods for note in notes]
    return Results(
        scores=gather_scores(tables),
        arms=list(opened),
        controls=dict.fromkeys(others, first),
        primary=(tests[0].name, *settings.primary),
        margin=settings.margin,
        methods={arm: methods[0][1] for arm, methods in opened.items()},
        tests=tests,
        notes=list(dict.fromkeys([*notes, *(note for images in tests for note in images.notes)])),
    )
