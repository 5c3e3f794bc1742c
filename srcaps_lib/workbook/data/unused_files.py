"""Accounting for the files under and beside a data set that its layout does not use."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from PIL import Image

from srcaps_lib.images import IMAGE_SUFFIXES
from srcaps_lib.workbook.data.layouts import BICUBIC, HOW_TO_NAME, PAIR_SIGN, Listing, image_files, places_beside
from srcaps_lib.workbook.data.names import files_by_key, is_for_another_scale, picture_key, some

_HR_WORD = re.compile(r"(?<![a-z])(hr|hq|gt|gtmod\d+)(?![a-z])")
_HIDDEN = (".", "@eaDir")  # Synology keeps thumbnails in the second.
_PAPERWORK = (".txt", ".md", ".db", ".ini")


def report_unused_files(listing: Listing, folder: Path, scale: int, is_explicit: bool) -> None:
    """Adds a problem where the user may have meant unused pictures to count, and a note for the rest."""
    hr_folder = listing.pairs[0].hr.parent
    lr_neighbours = [] if is_explicit else _neighbours(hr_folder, "lr") + _neighbours(hr_folder, "lq")
    used = {str(path) for pair in listing.pairs for path in (pair.hr, pair.lr) if path}
    pictures_below, unused = [], []
    for place, names in _files_under([folder, *lr_neighbours]):
        left = [name for name in names if os.path.join(place, name) not in used]
        if hr_folder in place.parents and any(name.lower().endswith(IMAGE_SUFFIXES) for name in left):
            pictures_below.append(f"{place.relative_to(hr_folder)}/")
        where = f"{os.path.relpath(place, folder)}/"
        if left == names and place != folder:
            unused.append(where)
        else:
            unused += [os.path.normpath(where + name) for name in left]
    if unused := [name for name in unused if not is_for_another_scale(name, scale)]:
        listing.notes.append(f"{listing.name}: these files are not used: {some(unused)}.")

    if is_explicit:
        return
    if pictures_below:
        listing.problems.append(
            f"{hr_folder} also has pictures in {some(pictures_below)}. "
            f"List the folders that you want, with commas. {HOW_TO_NAME}"
        )
    elif listing.pairs[0].lr is None and (small := _folder_of_lr_copies(listing, scale)):
        listing.problems.append(
            f"{small} holds the pictures of {hr_folder} at 1/{scale} of their size. To use them, name the set "
            f"as {hr_folder}{PAIR_SIGN}{small}. To do without, name it as {hr_folder}{PAIR_SIGN}{BICUBIC}."
        )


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


def _neighbours(hr_folder: Path, role: str = "") -> list[Path]:
    """For train_HR, the folders beside it that begin with train_ and then `role`. A plain folder has none."""
    word = _HR_WORD.search(hr_folder.name.lower())
    if word is None:
        return []
    beginning = hr_folder.name.lower()[: word.start()] + role
    beside = (path for place in places_beside(hr_folder) for path in place.glob("*/"))
    return sorted(path for path in beside if path.name.lower().startswith(beginning))


def _folder_of_lr_copies(listing: Listing, scale: int) -> Path | None:
    """A neighbour, or a folder up to two below one, with a picture of the set under its name and at the LR size."""
    hr_files = {picture_key(pair.hr): pair.hr for pair in listing.pairs}
    for neighbour in _neighbours(listing.pairs[0].hr.parent):
        for folder in (neighbour, *sorted(neighbour.glob("*/")), *sorted(neighbour.glob(f"*/*{scale}*/"))):
            with suppress(OSError, Image.DecompressionBombError):
                partners = files_by_key(hr_files, image_files(folder))
                key = next((key for key in hr_files if partners[key]), None)
                if key and _sides(partners[key][0]) == [side // scale for side in _sides(hr_files[key])]:
                    return folder
    return None


def _sides(path: Path) -> list[int]:
    with Image.open(path) as header:
        return sorted(header.size)
