"""Scores of methods that exist already: bicubic, stored networks, and folders of images from other tools."""

import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from torch import Tensor, nn

from srcaps_lib.base import workbook
from srcaps_lib.base.errors import DataError, SettingsError, unknown
from srcaps_lib.base.hardware import find_device
from srcaps_lib.base.progress import Progress
from srcaps_lib.config import Settings
from srcaps_lib.data.cache import Entry, ImageSet, refuse
from srcaps_lib.data.layouts import image_files, name_key
from srcaps_lib.data.likeness import shared_pictures
from srcaps_lib.data.splits import load_tests
from srcaps_lib.experiments.results import BICUBIC, ArmScores, Results, gather_scores
from srcaps_lib.images import crop_to_multiple, read_image
from srcaps_lib.metrics import RECORDED
from srcaps_lib.models.layers import Bicubic
from srcaps_lib.runs import Run
from srcaps_lib.upscale import SHIPPED_RUN, load_model
from srcaps_lib.upscale.scoring import Method, network_method, score_set

PRETRAINED = "pretrained"


def match_outputs(folder: Path, images: ImageSet) -> dict[str, Path]:
    """Each test image's file in `folder`, or in its subfolder named after the set.

    A file belongs to the image whose name it begins with: baby_x4_mine.png and babyx4.png are baby.png's.
    """
    folder = folder / images.name if (folder / images.name).is_dir() else folder
    stems = {entry.name: re.sub(r"(_srf_\d)?_hr$", "", name_key(entry.name)) for entry in images.entries}
    found: dict[str, list[Path]] = {name: [] for name in stems}
    for path in image_files(folder):
        key = name_key(path)
        owners = [name for name, stem in stems.items() if re.match(rf"{re.escape(stem)}($|[\W_]|x\d)", key)]
        longest = max((len(stems[name]) for name in owners), default=0)
        for name in owners:
            found[name] += [path] * (len(stems[name]) == longest)
    refuse(
        [
            f"{folder} has {len(paths) or 'no'} files for {images.name}/{name}, and needs exactly one whose name "
            f"begins with {stems[name]!r}. {', '.join(path.name for path in paths)}".strip()
            for name, paths in found.items()
            if len(paths) != 1
        ]
    )
    return {name: paths[0] for name, paths in found.items()}


def folder_method(folder: Path, tests: tuple[ImageSet, ...]) -> Method:
    matches = {images.name: match_outputs(folder, images) for images in tests}

    def read(images: ImageSet, entry: Entry) -> Tensor:
        path, scale = matches[images.name][entry.name], images.scale
        output = read_image(path)
        if (output.shape[1] // scale, output.shape[2] // scale) != (entry.lr_height, entry.lr_width):
            raise DataError(
                f"{path} is {output.shape[2]}x{output.shape[1]}, but {entry.name} at x{scale} "
                f"needs {entry.lr_width * scale}x{entry.lr_height * scale}."
            )
        return crop_to_multiple(output, scale)

    return read


def _checked(model: nn.Module, name: str, settings: Settings) -> Method:
    if model.scale != settings.scale:
        raise SettingsError(f"{name} enlarges x{model.scale}, but scale is {settings.scale}. Change scale or methods.")
    return network_method(model.to(find_device(settings.device)))


def _refuse_training_pictures(name: str, run: Run, tests: tuple[ImageSet, ...]) -> None:
    seen = [
        f"{name} was trained on {images.name}/{images.entries[index].name}, so it cannot be tested on it."
        for images in tests
        for _, index in shared_pictures(run.config.train_pictures, images.signatures)  # type: ignore[arg-type]
    ]
    refuse(seen)


def open_methods(name: str, settings: Settings, tests: tuple[ImageSet, ...]) -> Iterator[tuple[Run | None, Method]]:
    """What one entry of `methods` stands for. A folder of seeds gives one method for each."""
    path = SHIPPED_RUN if name.lower() == PRETRAINED else workbook.resolve(name)
    if name.lower() == BICUBIC:
        yield None, network_method(Bicubic(settings.scale))
    elif runs := Run.at(path.parent if path.name == "weights.safetensors" else path):
        for run in runs:
            _refuse_training_pictures(name, run, tests)
            yield run, _checked(run.load_model(), name, settings)
    elif path.is_file():
        yield None, _checked(load_model(path), name, settings)
    elif path.is_dir():
        yield None, folder_method(path, tests)
    else:
        raise SettingsError(
            f"{unknown('method', name, (BICUBIC, PRETRAINED))} There is no file or folder {path} either."
        )


def arm_names(methods: tuple[str, ...]) -> list[str]:
    """The shortest endings of the paths that tell them apart. Whole paths would name the user in a shared report."""
    paths = [
        Path(name.lower()) if name.lower() in (BICUBIC, PRETRAINED) else workbook.as_named(name) for name in methods
    ]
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
    tests = load_tests(settings.test_data, settings.scale, settings.cache_folder)
    named = zip(arm_names(settings.methods), settings.methods, strict=True)
    opened = {arm: list(open_methods(name, settings, tests)) for arm, name in named}
    metrics = {protocol: RECORDED[protocol] for protocol in settings.protocols}
    progress = Progress(len(tests) * sum(map(len, opened.values())))
    tables: list[ArmScores] = []
    for arm, methods in opened.items():
        for (run, method), images in product(methods, tests):
            progress.update(len(tables), 0, arm)
            scores = score_set(method, images, metrics)
            progress.finish(len(tables), f"{arm} on {images.name}: scored")
            tables.append((arm, run.config.seed if run and len(methods) > 1 else None, scores))
    first, *others = opened
    trained = {arm: run.config for arm, ((run, _), *_) in opened.items() if run}
    notes = [f"{arm} was trained on {run.train_data}: {run.recipe.budget}." for arm, run in trained.items()]
    return Results(
        scores=gather_scores(tables),
        arms=list(opened),
        controls=dict.fromkeys(others, first),
        primary=(tests[0].name, *settings.primary),
        methods={arm: methods[0][1] for arm, methods in opened.items()},
        tests=tests,
        notes=[*notes, *(f"Tested on {images}." for images in tests)],
    )
