"""Accounting for the files under and beside a data set that its layout does not use."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from PIL import Image

from srcaps_lib.base.errors import DataError
from srcaps_lib.data.decoding import FULL_RANGE, decode
from srcaps_lib.data.layouts import BICUBIC, HOW_TO_NAME, PAIR_SIGN, Listing, Pair, places_beside
from srcaps_lib.data.names import files_by_key, is_for_another_scale, picture_key, some
from srcaps_lib.images import IMAGE_SUFFIXES

_HR_WORD = re.compile(r"(?<![a-z])(hr|hq|gt|gtmod\d+)(?![a-z])")
_HIDDEN = (".", "@eaDir")  # Synology keeps thumbnails in the second.
_PAPERWORK = (".txt", ".md", ".db", ".ini")
_GLANCE = 40  # A set's neighbours may be huge, so only this many entries of each, and twice as many folders, are seen.


def account_for_leftovers(listing: Listing, folder: Path, scale: int, is_explicit: bool) -> None:
    """Adds a problem where the user may have meant unused pictures to count, and a note for the rest."""
    hr_folder = listing.pairs[0].hr.parent
    lr_neighbours = [] if is_explicit else _neighbours_named_lr(hr_folder)
    used = {str(path) for pair in listing.pairs for path in (pair.hr, pair.lr) if path}
    pictures_below, unused = [], []
    for place, names in _files_under([folder, *lr_neighbours]):
        left = [name for name in names if os.path.join(place, name) not in used]
        if hr_folder in place.parents and any(name.lower().endswith(IMAGE_SUFFIXES) for name in left):
            pictures_below.append(f"{place.relative_to(hr_folder)}/")
        where = f"{os.path.relpath(place, folder)}/"
        unused += [where] if left == names and place != folder else [os.path.normpath(where + name) for name in left]

    if not is_explicit:
        if pictures_below:
            listing.problems.append(
                f"{hr_folder} also has pictures in {some(pictures_below)}. "
                f"List the folders that you want, with commas. {HOW_TO_NAME}"
            )
        elif listing.pairs[0].lr is None and (small := _folder_of_lr_copies(listing, lr_neighbours, scale)):
            if _HR_WORD.search(hr_folder.name.lower()):
                listing.problems.append(
                    f"{small} holds the pictures of {hr_folder} at 1/{scale} of their size. To use them, name the set "
                    f"as {hr_folder}{PAIR_SIGN}{small}. To do without, name it as {hr_folder}{PAIR_SIGN}{BICUBIC}."
                )
            else:
                where = os.path.relpath(small, folder)
                listing.notes.append(f"{listing.name}: its small copies in {where}/ are not used. {HOW_TO_NAME}")

    if unused := [name for name in unused if not is_for_another_scale(name, scale)]:
        listing.notes.append(f"{listing.name}: these files are not used: {some(unused)}.")


def _files_under(folders: list[Path]) -> Iterator[tuple[Path, list[str]]]:
    """Each folder that has files, with their names."""
    seen = set()  # Links may lead in a circle.
    for place, subfolders, names in (level for top in folders for level in os.walk(top, followlinks=True)):
        is_new = os.path.realpath(place) not in seen
        seen.add(os.path.realpath(place))
        subfolders[:] = sorted(name for name in subfolders if is_new and not name.startswith(_HIDDEN))
        names = sorted(name for name in names if name[0] != "." and not name.lower().endswith(_PAPERWORK))
        if is_new and names:
            yield Path(place), names


def _neighbours_named_lr(hr_folder: Path) -> list[Path]:
    """For train_HR, the likes of train_LR_jpeg."""
    word = _HR_WORD.search(hr_folder.name.lower())
    if word is None:
        return []
    beginnings = tuple(hr_folder.name.lower()[: word.start()] + role for role in ("lr", "lq"))
    neighbours = (path for place in places_beside(hr_folder) for path in place.glob("*"))
    return sorted(path for path in neighbours if path.name.lower().startswith(beginnings))


def _folder_of_lr_copies(listing: Listing, likely: list[Path], scale: int) -> Path | None:
    """A folder nearby, whatever its name, with a file that is named after an HR file and would serve as its LR."""
    hr_files = {picture_key(pair.hr): pair.hr for pair in listing.pairs}
    places = places_beside(listing.pairs[0].hr.parent)
    queue = [*likely, *places]
    for folder in islice(queue, 2 * _GLANCE):
        with suppress(OSError, DataError, Image.DecompressionBombError), os.scandir(folder) as entries:
            paths = sorted(Path(entry) for entry in islice(entries, _GLANCE) if not entry.name.startswith("."))
            subfolders = [path for path in paths if path.is_dir()]
            if len(subfolders) < _GLANCE:  # So many are a collection of sets, not the parts of one.
                queue += [path for path in subfolders if folder in (*likely, *places) or str(scale) in path.name]
            found = files_by_key(hr_files, (path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES))
            pair = next((Pair(hr_files[key], files[0]) for key, files in found.items() if key and files), None)
            if pair and pair.lr and _sides(pair.lr) == [side // scale for side in _sides(pair.hr)]:
                decode(pair, scale, FULL_RANGE)  # Raises if it shows something else.
                return folder
    return None


def _sides(path: Path) -> list[int]:
    with Image.open(path) as header:
        return sorted(header.size)
