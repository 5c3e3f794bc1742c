"""The training, validation and test images of an experiment, checked against each other before any training."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from srcaps_lib.base.errors import DataError
from srcaps_lib.data.cache import ImageSet, load_images, refuse

Loaded = TypeVar("Loaded")


@dataclass(frozen=True)
class Splits:
    train: ImageSet
    validation: ImageSet
    tests: tuple[ImageSet, ...]
    notes: tuple[str, ...] = ()


def _collecting(problems: list[str], load: Callable[[], Loaded]) -> list[Loaded]:
    try:
        return [load()]
    except DataError as error:
        problems += str(error).split("\n- ")[1:]
        return []


def _too_small_to_score(images: ImageSet) -> list[str]:
    # Three LR pixels leave one after the border is cut.
    small = (entry for entry in images.entries if min(entry.lr_height, entry.lr_width) < 3)
    return [f"{images.name}/{entry.name} is too small to score at x{images.scale}." for entry in small]


def _without(images: ImageSet, names: Sequence[str]) -> ImageSet:
    present = {entry.name for entry in images.entries}
    refuse([f"exclude names {name}, which is not a file of {images.name}." for name in names if name not in present])
    return images.subset([entry for entry in images.entries if entry.name not in names])


def load_tests(sources: Sequence[str], scale: int, cache_folder: Path) -> tuple[ImageSet, ...]:
    problems: list[str] = []
    loaded = (_collecting(problems, partial(load_images, [source], scale, cache_folder)) for source in sources)
    tests = tuple(images for found in loaded for images in found)
    repeated = (name for name, count in Counter(images.name for images in tests).items() if count > 1)
    problems += [f"Two test sets are named {name!r}. Rename one folder." for name in repeated]
    refuse(problems + [problem for images in tests for problem in _too_small_to_score(images)])
    return tests


def load_splits(
    train_data: Sequence[str],
    validation_data: Sequence[str],
    test_data: Sequence[str],
    *,
    scale: int,
    patch_size: int,
    exclude: Sequence[str],
    holdout: int,
    validation_images: int,
    cache_folder: Path,
) -> Splits:
    """With `holdout`, that many training images validate instead of `validation_data`."""
    problems: list[str] = []
    sources = [train_data] if holdout else [train_data, validation_data]
    sets = [_collecting(problems, partial(load_images, source, scale, cache_folder)) for source in sources]
    tests = _collecting(problems, partial(load_tests, test_data, scale, cache_folder))
    refuse(problems)

    whole, notes = _without(sets[0][0], exclude), []
    usable = [entry for entry in whole.entries if whole.shorter_side(entry) >= patch_size]
    if len(usable) <= holdout:
        refuse(
            [f"{whole.name} needs over {holdout} images as large as a {patch_size} px patch, and has {len(usable)}."]
        )
    if len(usable) < len(whole):
        notes.append(
            f"{len(whole) - len(usable)} of {len(whole)} training images are smaller than a patch and left out."
        )
    if holdout:
        usable.sort(key=lambda entry: entry.content)
        validation, usable = whole.subset(usable[:holdout], f"{whole.name} holdout"), usable[holdout:]
    else:
        validation = sets[1][0]
    validation = validation.subset(validation.entries[:validation_images])
    train = whole.subset(usable)

    leaks = [f"Training and test data share a picture: {same}" for test in tests[0] for same in whole.shared_with(test)]
    advice = ["To train without a picture, give its file name in the parameter `exclude`."] * bool(leaks)
    refuse(leaks + advice + _too_small_to_score(validation))
    if train.shared_with(validation):
        notes.append("Validation pictures are also trained on, so the curves flatter the models.")
    if any(validation.shared_with(test) for test in tests[0]):
        notes.append("Validation pictures are also test pictures: do not choose settings by these curves.")
    return Splits(train, validation, tests[0], tuple(notes))
