"""Pairs of high- and low-resolution files, found by name in the layouts that data sets come in."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from srcaps_lib.images import IMAGE_SUFFIXES

LAYOUTS = (
    "a plain folder of images; DIV2K_train_HR/ beside DIV2K_train_LR_bicubic/X4/; HR/ beside LR_bicubic/X4/; "
    "GTmod12/ beside LRbicx4/; image_SRF_4/ with ..._HR.png and ..._LR.png"
)
_SELFEXSR = re.compile(r"(.+)_SRF_(\d)_(HR|LR)", re.IGNORECASE)
_HR_FOLDERS = ("hr", "gtmod12", "gt", "div2k_train_hr", "div2k_valid_hr")


@dataclass(frozen=True)
class Pair:
    hr: Path
    lr: Path | None = None  # None: made by bicubic downscaling.


@dataclass
class Listing:
    """A data set's files before they are read, with everything that is wrong with their names."""

    name: str
    pairs: list[Pair] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def image_files(folder: Path) -> list[Path]:
    """The images directly in `folder`, without the hidden files that macOS and editors leave."""
    files = (path for path in folder.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES)
    return sorted(path for path in files if not path.name.startswith(".") and not path.is_dir())


def name_key(path: Path | str) -> str:
    """A file's stem, in a form that survives a copy between file systems."""
    return unicodedata.normalize("NFC", Path(path).stem).casefold()


def _subfolders(folder: Path) -> dict[str, Path]:
    return {path.name.lower(): path for path in folder.iterdir() if path.is_dir()}


def set_name(folder: Path) -> str:
    return folder.parent.name if re.fullmatch(r"hr|gt|gtmod12|image_srf_\d", folder.name.lower()) else folder.name


def list_pairs(name: str, folder: Path, scale: int) -> Listing:
    """`folder` is a data set's folder, or the folder of HR images inside it."""
    if not folder.is_dir():
        return Listing(name, problems=[f"{folder} is not a folder. Layouts understood: {LAYOUTS}."])
    inside = _subfolders(folder)
    hr_folders = [inside[name] for name in _HR_FOLDERS if name in inside]
    selfexsr = sorted(path for name, path in inside.items() if re.fullmatch(r"image_srf_\d", name))
    if {"div2k_train_hr", "div2k_valid_hr"} <= inside.keys():
        choices = f"{inside['div2k_train_hr']} or {inside['div2k_valid_hr']}"
        return Listing(name, problems=[f"{folder} holds two data sets. Name {choices}."])
    source = inside.get(f"image_srf_{scale}") or next(iter(selfexsr[::-1] + hr_folders), folder)
    if source != folder and image_files(folder):
        return Listing(name, problems=[f"{folder} holds images and so may {source}. Name that, or move it out."])
    source = _subfolders(source).get(source.name.lower(), source)  # Windows unpacks x.zip into x/x/.

    listing, files = Listing(name), image_files(source)
    marked = {role: [path for path in files if name_key(path).endswith(f"_{role}")] for role in ("hr", "lr")}
    if any(_SELFEXSR.fullmatch(path.stem) for path in files):
        _pair_selfexsr(listing, files, scale)
    elif all(marked.values()):
        _pair(listing, [path for path in files if path not in marked["lr"]], marked["lr"], "_[hl]r")
    elif lr_folder := _lr_folder(source, scale):
        _pair(listing, files, image_files(lr_folder), f"_?x{scale}")
    else:
        listing.pairs = [Pair(path) for path in files]
    if not listing.pairs and not listing.problems:
        listing.problems.append(f"{folder} holds no images. Layouts understood: {LAYOUTS}.")
    return listing


def _lr_folder(hr_folder: Path, scale: int) -> Path | None:
    name = hr_folder.name.lower()
    if name not in _HR_FOLDERS:
        return None
    prefix = name.removesuffix("hr") if name.startswith("div2k") else ""

    def candidates(folder: Path) -> Iterator[Path]:
        for inner, path in sorted(_subfolders(folder).items(), reverse=True):  # LR_bicubic before LR.
            if re.fullmatch(rf"{prefix}l[rq](_?bic(ubic)?)?(_?x{scale})?|x{scale}", inner):
                yield from candidates(path)
                if inner.endswith(f"x{scale}") or image_files(path):
                    yield path

    places = hr_folder.parents[: 2 if hr_folder.parent.name.lower() == name else 1]
    return next((path for place in places for path in candidates(place)), None)


def _pair_selfexsr(listing: Listing, files: list[Path], scale: int) -> None:
    by_role: dict[tuple[str, int], list[Path]] = defaultdict(list)
    for path in files:
        if match := _SELFEXSR.fullmatch(path.stem):
            by_role[match[3].upper(), int(match[2])].append(path)
    # Other files here are other methods' results, which SelfExSR's archives include.
    if by_role["LR", scale]:
        _pair(listing, by_role["HR", scale], by_role["LR", scale], "_[hl]r")
    else:
        hr_files = by_role["HR", scale] or next(
            (by_role["HR", other] for other in (4, 3, 2) if by_role["HR", other]), []
        )
        listing.pairs = [Pair(path) for path in hr_files]


def _pair(listing: Listing, hr_files: list[Path], lr_files: list[Path], ending: str) -> None:
    by_name: dict[str, tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
    for side, files in enumerate((hr_files, lr_files)):
        for path in files:
            by_name[re.sub(f"({ending})+$", "", name_key(path))][side].append(path)
    for hr, lr in by_name.values():
        if len(hr) == len(lr) == 1:
            listing.pairs.append(Pair(hr[0], lr[0]))
        elif hr and lr:
            listing.problems.append(f"{', '.join(map(str, hr + lr))} share one name, so their pairing is ambiguous.")
        else:
            listing.problems += [f"{path} has no {'low' if hr else 'high'}-resolution partner." for path in hr + lr]
