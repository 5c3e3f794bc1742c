"""From what a user types as data (a folder, a pair of folders, or a set's name) to its files."""

from collections.abc import Callable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from srcaps_lib import files
from srcaps_lib.workbook import paths
from srcaps_lib.workbook.data.download import NAMED_SETS, downloads_folder
from srcaps_lib.workbook.data.layouts import (
    BICUBIC,
    HOW_TO_NAME,
    PAIR_SIGN,
    UNCHECKED,
    Listing,
    Pair,
    list_folders,
    list_layout,
    set_name,
)
from srcaps_lib.workbook.data.unused_files import report_unused_files

# Photographs in scikit-image's wheel that its documentation gives as CC0 or free of known copyright.
BUILT_IN = {
    "builtin_train": ("astronaut.png", "brick.png", "coffee.png", "grass.png", "ihc.png", "retina.jpg", "text.png"),
    "builtin_validation": ("coins.png", "gravel.png"),
    "builtin_test": ("camera.png", "chelsea.png", "rocket.jpg"),
    "builtin_smoke": ("chelsea.png",),
}


def built_in_photo(name: str) -> Path:
    package = find_spec("skimage")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("The built-in pictures come with scikit-image.", name="skimage")
    return Path(package.origin).parent / "data" / name


def map_paths(source: str, function: Callable[[str], str]) -> str:
    """`source` with `function` applied to its folder, or to each folder of a pair."""
    hr, *others = source.split(PAIR_SIGN)
    words = ("", BICUBIC, UNCHECKED.removeprefix(PAIR_SIGN))
    return PAIR_SIGN.join([function(hr), *(part if part.lower() in words else function(part) for part in others)])


def list_source(source: str, scale: int) -> Listing:
    if source.lower().endswith(UNCHECKED):
        listing = list_source(source[: -len(UNCHECKED)], scale)
        return replace(listing, pairs=[replace(pair, is_checked=False) for pair in listing.pairs])
    if source.lower() in BUILT_IN:
        return Listing(source.lower(), [Pair(built_in_photo(name)) for name in BUILT_IN[source.lower()]])
    typed, is_explicit, typed_lr = source.partition(PAIR_SIGN)
    name, folder = set_name(paths.as_named(typed)), files.resolve(typed)
    known = next((name for name in NAMED_SETS if name.lower() == source.lower()), None)
    if known and not folder.is_dir():  # A folder of the user's wins over a download.
        collection, inside = NAMED_SETS[known]
        name, folder = known, downloads_folder() / collection / inside
        if not folder.is_dir():
            advice = f"Give the path of your own copy, such as data/{name}, or run: srcaps download {collection}"
            return Listing(name, problems=[f"{name} is not downloaded yet. {advice}"])

    if not is_explicit:
        listing = list_layout(name, folder, scale)
    elif not typed or not typed_lr:
        return Listing(name, problems=[f"{source} lacks a folder. {HOW_TO_NAME}"])
    elif typed_lr.lower() == BICUBIC:
        listing = list_folders(f"{name}-{BICUBIC}", folder, None, scale)
    else:
        listing = list_folders(f"{name}-{_lr_name(typed, typed_lr)}", folder, files.resolve(typed_lr), scale)

    if not folder.exists():
        listing.problems[0] += f" Sets known by name: {', '.join([*BUILT_IN, *NAMED_SETS])}."
    if not listing.problems:
        report_unused_files(listing, folder, scale, bool(is_explicit))
    return listing


def _lr_name(typed_hr: str, typed_lr: str) -> str:
    """What tells one LR folder of a set from another, such as LR_unknown-X4."""
    above, _, name = paths.short_name(typed_lr, 2).rpartition("/")
    return name if not above or above in paths.as_named(typed_hr).parts else f"{above}-{name}"
