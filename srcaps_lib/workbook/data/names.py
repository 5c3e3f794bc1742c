"""File names as text that can be stored and compared."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path


def clean_text(text: str) -> str:
    """Bytes of a file name that are not UTF-8 become %E9 and the like, which JSON, CSV and HTML can hold."""
    return re.sub("[\udc80-\udcff]", lambda byte: f"%{ord(byte[0]) & 0xFF:02X}", text)


def name_key(path: Path | str) -> str:
    """A file's stem, in a form that survives a copy between file systems."""
    stem, _ = os.path.splitext(os.path.basename(path))  # Far quicker than pathlib, and sets have many files.
    return unicodedata.normalize("NFC", clean_text(stem)).casefold()


def picture_key(path: Path | str) -> str:
    """What the names of one picture's files have in common: `name_key` without a mark such as _HR."""
    return re.sub(r"^(hr|gt|lr|lq)[\W_]|(_srf_\d)?[\W_](hr|gt)$", "", name_key(path))


def files_by_key(keys: Iterable[str], files: Iterable[Path]) -> dict[str | None, list[Path]]:
    """Each file under the longest key that its name begins with, or None: baby_mine.png and babyx4.png are baby's."""
    found: dict[str | None, list[Path]] = {key: [] for key in (*keys, None)}
    for path in files:
        name = picture_key(path)
        beginnings = [name[: end.start()] for end in re.finditer(r"[\W_]|x\d|$", name)]
        found[next((key for key in reversed(beginnings) if key in found), None)].append(path)
    return found


def is_for_another_scale(name: str, scale: int) -> bool:
    """Whether a name says so, as LRbicx2, X2, LR_2x, LR2 and image_SRF_2 do at x4."""
    named = re.findall(r"(?:x|srf_|l[rq]_?)([2-8])(?!\d)|(?<!\d)([2-8])x", name.lower())
    return bool(named) and str(scale) not in map("".join, named)


def some(names: Sequence[str], most: int = 5) -> str:
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most} more" if len(names) > most else listed
