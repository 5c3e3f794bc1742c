"""Pairs of high- and low-resolution files, found by name in the layouts that data sets come in."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from srcaps_lib.images.tensors import IMAGE_SUFFIXES
from srcaps_lib.workbook.data.names import files_by_key, is_for_another_scale, name_key, picture_key, some

PAIR_SIGN, BICUBIC = "::", "bicubic"
UNCHECKED = f"{PAIR_SIGN}unchecked"
HOW_TO_NAME = (
    f"Name any two folders as HR_FOLDER{PAIR_SIGN}LR_FOLDER, "
    f"or just the pictures directly in one as HR_FOLDER{PAIR_SIGN}{BICUBIC}."
)
LAYOUTS = (
    "Layouts understood: a plain folder of images; DIV2K_train_HR/ beside DIV2K_train_LR_bicubic/X4/; HR/ beside "
    f"LR_bicubic/X4/; GTmod12/ beside LRbicx4/; image_SRF_4/ with ..._HR.png and ..._LR.png. {HOW_TO_NAME}"
)
_SELFEXSR = re.compile(r"(.+)_SRF_(\d)_(HR|LR)", re.IGNORECASE)
_LR_MARK = re.compile(r"^l[rq][\W_]|[\W_]l[rq](_?bic(ubic)?)?(_?x?[2-8]x?)?$")
_ARRAY_SUFFIXES = {".npy", ".npz", ".mat", ".h5", ".hdf5", ".mdb", ".pt"}
_HR_FOLDERS = ("hr", "gtmod12", "gt", "div2k_train_hr", "div2k_valid_hr")


@dataclass(frozen=True)
class Pair:
    hr: Path
    lr: Path | None = None  # None: made by bicubic downscaling.
    is_checked: bool = True  # Whether it is refused if the LR file seems to show something else.


@dataclass
class Listing:
    """A data set's files before they are read, with everything that is wrong with their names."""

    name: str
    pairs: list[Pair] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def image_files(folder: Path) -> list[Path]:
    """The images directly in `folder`, without the hidden files that macOS and editors leave."""
    files = (path for path in folder.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES)
    return sorted(path for path in files if not path.name.startswith(".") and not path.is_dir())


def _subfolders(folder: Path) -> dict[str, Path]:
    return {path.name.lower(): path for path in folder.iterdir() if not path.name.startswith(".") and path.is_dir()}


def set_name(folder: Path) -> str:
    return folder.parent.name if re.fullmatch(r"hr|gt|gtmod12|image_srf_\d", folder.name.lower()) else folder.name


def list_folders(name: str, hr_folder: Path, lr_folder: Path | None, scale: int) -> Listing:
    """The pictures directly in the folders, whatever those are called."""
    folders = filter(None, (hr_folder, lr_folder))
    if empty := [folder for folder in folders if not (folder.is_dir() and image_files(folder))]:
        return Listing(name, problems=list(map(_no_images, empty)))
    if lr_folder is None:
        return Listing(name, [Pair(path) for path in image_files(hr_folder)])
    return _pair(name, image_files(hr_folder), image_files(lr_folder), scale)


def list_layout(name: str, folder: Path, scale: int) -> Listing:
    """`folder` is a data set's folder, or the folder of HR images inside it."""
    if not folder.is_dir():
        return Listing(name, problems=[_no_images(folder)])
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

    hr_files, lr_files = _split_by_marks(image_files(source), scale)
    if not hr_files:
        return Listing(name, problems=[_no_images(source)])
    lr_folder = None if lr_files else _lr_folder(source, scale)
    if lr_files or lr_folder:
        return _pair(name, hr_files, image_files(lr_folder) if lr_folder else lr_files, scale)
    return Listing(name, [Pair(path) for path in hr_files])


def _no_images(folder: Path) -> str:
    if not folder.is_dir():
        return f"{folder} is not a folder. {LAYOUTS}"
    if arrays := sorted({path.suffix.lower() for path in folder.iterdir()} & _ARRAY_SUFFIXES):
        return (
            f"{folder} holds {' and '.join(arrays)} files, which do not say what their range or their order of "
            "colours is. Save each picture as a PNG file, as srcaps_lib.images.write_image does."
        )
    inside = sorted(f"{path.name}/" for path in _subfolders(folder).values())
    if inside:
        return f"{folder} holds no images outside {some(inside)}. {LAYOUTS}"
    return f"{folder} holds no images. {LAYOUTS}"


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

    return next((path for place in places_beside(hr_folder) for path in candidates(place)), None)


def places_beside(hr_folder: Path) -> tuple[Path, ...]:
    if hr_folder.parent.name.lower() == hr_folder.name.lower():  # Windows unpacks x.zip into x/x/.
        return hr_folder.parent, hr_folder.parent.parent
    return (hr_folder.parent,)


def _split_by_marks(files: list[Path], scale: int) -> tuple[list[Path], list[Path]]:
    """The HR files of one folder, and its LR files for this scale."""
    selfexsr: dict[tuple[str, int], list[Path]] = defaultdict(list)
    for path in files:
        if match := _SELFEXSR.fullmatch(path.stem):
            selfexsr[match[3].upper(), int(match[2])].append(path)
    if selfexsr:  # Its archives also hold other methods' results.
        hr_files = (selfexsr["HR", other] for other in (scale, 4, 3, 2))
        return next(filter(None, hr_files), []), selfexsr["LR", scale]
    marks = {path: mark[0] for path in files if (mark := _LR_MARK.search(name_key(path)))}
    if not marks:
        return files, []
    others = [path for path in files if path not in marks]
    has_partners = len(files_by_key(map(picture_key, others), marks)[None]) < len(marks)
    if not has_partners and all(picture_key(path) == name_key(path) for path in others):
        return files, []  # Alone, _LR may as well stand for Lightroom.
    return others, [path for path, mark in marks.items() if not is_for_another_scale(mark, scale)]


def _pair(name: str, hr_files: list[Path], lr_files: list[Path], scale: int) -> Listing:
    listing, hr_by_key = Listing(name), defaultdict(list)
    for path in hr_files:
        hr_by_key[re.sub(f"(_?x{scale})+$", "", picture_key(path))].append(path)
    for key, lr in files_by_key(hr_by_key, lr_files).items():
        hr = [] if key is None else hr_by_key[key]
        if len(hr) == len(lr) == 1:
            listing.pairs.append(Pair(hr[0], lr[0]))
        elif hr and lr:
            listing.problems.append(f"{', '.join(map(str, hr + lr))} share one name, so their pairing is ambiguous.")
        else:
            listing.problems += [f"{path} has no {'low' if hr else 'high'}-resolution partner." for path in hr + lr]
    if listing.problems:
        listing.problems.append(f"An LR file's name begins with its HR file's. {HOW_TO_NAME}")
    return listing
