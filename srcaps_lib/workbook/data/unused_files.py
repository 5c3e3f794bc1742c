"""Accounting for the files under and beside a data set that its layout does not use."""

import glob
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from PIL import Image

from srcaps_lib.images.tensors import IMAGE_SUFFIXES
from srcaps_lib.workbook.data.layouts import BICUBIC, HOW_TO_NAME, PAIR_SIGN, Listing, image_files, places_beside
from srcaps_lib.workbook.data.names import is_for_another_scale, some

_HR_WORD = re.compile(r"(?<![a-z])(hr|hq|gt|gtmod\d+)(?![a-z])")
_HIDDEN = (".", "@eaDir")  # Synology keeps thumbnails in the second.
_SAMPLE = 20  # Files of each folder whose sizes are read.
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
            f"{small} holds pictures of 1/{scale} the size of those in {hr_folder}. To use them, name the set "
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


def _folders_near(hr_folder: Path, scale: int) -> list[Path]:
    """Those beside it, and its namesakes one level up, as LR/val is of HR/val. Each may have a level such as X4."""
    name, scaled = glob.escape(hr_folder.name), f"*{scale}*"
    beside = (hr_folder.parent.glob(pattern) for pattern in ("*/", f"*/{scaled}/"))
    namesakes = map(hr_folder.parent.parent.glob, (f"*/{name}/", f"*/{name}/{scaled}/", f"*/{scaled}/{name}/"))
    return [folder for found in (*beside, *namesakes) for folder in sorted(found)]


def _folder_of_lr_copies(listing: Listing, scale: int) -> Path | None:
    """One near the set, with pictures of its inputs' size. Unless its name is related, it must have about as many."""
    hr_files = [pair.hr for pair in listing.pairs]
    named = _neighbours(hr_files[0].parent)
    related = [each for top in named for each in (top, *sorted(top.glob("*/")), *sorted(top.glob(f"*/*{scale}*/")))]
    for folder in related or _folders_near(hr_files[0].parent, scale):
        with suppress(OSError, Image.DecompressionBombError):
            pictures = image_files(folder)
            if pictures and (related or math.isclose(len(pictures), len(hr_files), rel_tol=0.25)):
                wanted = {tuple(side // scale for side in _sides(path)) for path in hr_files[:_SAMPLE]}
                fitting = [tuple(_sides(path)) in wanted for path in pictures[:_SAMPLE]]
                if folder != hr_files[0].parent and (any(fitting) if related else 2 * sum(fitting) > len(fitting)):
                    return folder
    return None


def _sides(path: Path) -> list[int]:
    with Image.open(path) as header:
        return sorted(header.size)
