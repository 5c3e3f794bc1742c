"""From what a user types as data (a folder, a built-in set or a downloadable one) to its files."""

from importlib.util import find_spec
from pathlib import Path

from srcaps_lib.base import workbook
from srcaps_lib.data.download import NAMED_SETS, downloads_folder
from srcaps_lib.data.layouts import Listing, Pair, list_pairs, set_name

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


def list_source(source: str, scale: int) -> Listing:
    """A folder of the user's wins over a downloadable set of the same name."""
    if source.lower() in BUILT_IN:
        return Listing(source.lower(), [Pair(built_in_photo(name)) for name in BUILT_IN[source.lower()]])
    folder = workbook.resolve(source)
    name = next((name for name in NAMED_SETS if name.lower() == source.lower()), None)
    if name is None or folder.is_dir():
        listing = list_pairs(set_name(workbook.as_named(source)), folder, scale)
        if not folder.exists():
            listing.problems[0] += f" Sets known by name: {', '.join([*BUILT_IN, *NAMED_SETS])}."
        return listing
    collection, inside = NAMED_SETS[name]
    folder = downloads_folder() / collection / inside
    if not folder.is_dir():
        return Listing(name, problems=[f"{name} is not downloaded yet. Run: srcaps download {collection}"])
    return list_pairs(name, folder, scale)
