"""The training, validation and test images of an experiment, checked against each other before any training."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from srcaps_lib.errors import DataError
from srcaps_lib.workbook.data.cache import Entry, ImageSet, load_images, refuse
from srcaps_lib.workbook.data.layouts import HOW_TO_NAME
from srcaps_lib.workbook.data.names import clean_text, some
from srcaps_lib.workbook.data.overlaps import overlapping_pair

Loaded = TypeVar("Loaded")
_SAMPLE = 100  # Enough to notice copies, and the time stays linear.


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


def _unfit_to_score(images: ImageSet) -> list[str]:
    if not images.entries:
        return [f"{images.name} has only flat pictures, whose PSNR is infinite. Choose other pictures to score."]
    # Three LR pixels leave one after the border is cut.
    small = (entry for entry in images.entries if min(entry.lr_height, entry.lr_width) < 3)
    return [f"{images.name}/{entry.name} is too small to score at x{images.scale}." for entry in small]


def _small_copies(images: ImageSet) -> str:
    """Names the pictures that are also in the set at 2, 3, 4 or 8 times the size: LR files, whatever their names."""
    by_size: dict[tuple[int, int], list[Entry]] = defaultdict(list)
    for entry in images.entries:
        by_size[entry.file_height, entry.file_width].append(entry)
    copies = []
    for (height, width), large in by_size.items():
        for small in filter(None, (by_size.get((height // factor, width // factor)) for factor in (2, 3, 4, 8))):
            copies += images.subset(small[:_SAMPLE]).shared_with(images.subset(large))
    return f"Some pictures are smaller copies of others, yet count as HR: {some(copies)}." if copies else ""


def _without(images: ImageSet, names: Sequence[str]) -> ImageSet:
    present = {entry.name for entry in images.entries}
    refuse([f"exclude names {name}, which is not a file of {images.name}." for name in names if name not in present])
    return images.subset([entry for entry in images.entries if entry.name not in names])


def load_tests(
    sources: Sequence[str],
    scale: int,
    cache_folder: Path,
    white_level: int | None = None,
    degradation: str | None = None,
) -> tuple[ImageSet, ...]:
    problems: list[str] = []
    loads = (partial(load_images, [source], scale, cache_folder, white_level) for source in sources)
    tests = tuple(images.scored(degradation) for load in loads for images in _collecting(problems, load))
    repeated = (name for name, count in Counter(images.name for images in tests).items() if count > 1)
    problems += [f"Two test sets are named {name!r}. Rename one folder." for name in repeated]
    problems += [
        f"{copies} Move them to another folder. {HOW_TO_NAME}" for copies in map(_small_copies, tests) if copies
    ]
    refuse(problems + [problem for images in tests for problem in _unfit_to_score(images)])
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
    white_level: int | None = None,
    degradation: str | None = None,
    test_degradation: str | None = None,
) -> Splits:
    """With `holdout`, that many training images validate instead of `validation_data`.

    Validation and test pictures get `test_degradation`, or else `degradation`, so that arms which train on other
    inputs are still followed and tuned on the same ones. Training patches are degraded as they are cut.
    """
    problems: list[str] = []
    sources = [train_data] if holdout else [train_data, validation_data]
    sets = [_collecting(problems, partial(load_images, source, scale, cache_folder, white_level)) for source in sources]
    test_degradation = test_degradation or degradation
    tests = _collecting(problems, partial(load_tests, test_data, scale, cache_folder, white_level, test_degradation))
    refuse(problems)

    whole, notes = _without(sets[0][0], list(map(clean_text, exclude))), []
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
    validation = validation.scored(test_degradation)
    validation = validation.subset(validation.entries[:validation_images])
    train = whole.subset(usable)

    leaks = [f"Training and test data share a picture: {same}" for test in tests[0] for same in whole.shared_with(test)]
    if leaks:
        leaks.append("To train without a picture, give its file name in the parameter `exclude`.")
    if holdout and (pair := overlapping_pair(validation, train)):
        leaks.append(
            f"holdout would validate on {pair[0]}, which overlaps the training picture {pair[1]}. "
            "Name whole pictures that are not trained on as validation_data, in place of holdout."
        )
    refuse(leaks + _unfit_to_score(validation))
    if train.shared_with(validation):
        notes.append("Validation pictures are also trained on, so the curves flatter the models.")
    if any(validation.shared_with(test) for test in tests[0]):
        notes.append("Validation pictures are also test pictures: do not choose settings by these curves.")
    notes += filter(None, map(_small_copies, (train, validation)))
    notes += [note for images in (train, validation, *tests[0]) for note in images.notes]
    return Splits(train, validation, tests[0], tuple(dict.fromkeys(notes)))
