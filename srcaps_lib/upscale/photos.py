"""Enlarging people's own files and folders. Every file is enlarged or accounted for, and none is overwritten."""

import os
import struct
import warnings
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from torch import Tensor, nn

from srcaps_lib import files
from srcaps_lib.errors import DataError, SettingsError, StorageError
from srcaps_lib.files import storage_errors, write_file
from srcaps_lib.images import bicubic
from srcaps_lib.images.decoding import NotAPictureError, Photo
from srcaps_lib.images.tensors import IMAGE_SUFFIXES
from srcaps_lib.upscale.colour_tags import encode_png, leading_chunks, read_tagged_photo
from srcaps_lib.upscale.enlarging import ApproximateTilingWarning, checked_factor
from srcaps_lib.upscale.pixels import enlarge_photo
from srcaps_lib.workbook.crops import busiest_window
from srcaps_lib.workbook.data.names import name_key
from srcaps_lib.workbook.data.sources import built_in_photo
from srcaps_lib.workbook.data.transparency import on_background
from srcaps_lib.workbook.progress import Progress
from srcaps_lib.workbook.storage import numbered

EXAMPLE = "chelsea.png"
_PREVIEWS = 4
_OWN_MARK = b"tEXt", b"Software\0SRCaps workbook"
_METRES_PER_INCH = 0.0254


@dataclass(frozen=True)
class Enlargement:
    source: Path
    name: str  # Its path inside the source folder.
    output: Path | None = None
    note: str = ""  # Why there is no output, or what to know about it.
    preview: tuple[Tensor, Tensor] | None = None  # One detail, under bicubic and under the model.
    is_skipped: bool = False  # It is not a picture to enlarge, which is no failure.


def enlarge_files(
    model: nn.Module,
    source: str | os.PathLike[str] | None,
    destination: str | os.PathLike[str],
    factor: int | None = None,
    ensemble: bool = False,
    precision: str = "auto",
) -> list[Enlargement]:
    """`source` is a file, a folder with its subfolders, or None for an example. One bad file does not stop the rest."""
    factor = checked_factor(model, factor)
    source = files.resolve(Path(source)) if source else built_in_photo(EXAMPLE)
    destination = files.resolve(Path(destination))
    if not source.exists():
        raise DataError(f"{source} does not exist. source must be an image or a folder of them.")
    root = source if source.is_dir() else source.parent
    found = dict(_walk(source, destination, {source.resolve()})) if source.is_dir() else {source: ""}
    stems = _output_stems([path for path, reason in found.items() if not reason], root, destination, factor)
    progress, taken = Progress(len(stems)), set(stems)
    results: list[Enlargement] = []
    for path, reason in found.items():
        name = os.fsencode(path.relative_to(root)).decode(errors="replace")
        if reason:
            results.append(Enlargement(path, name, note=reason, is_skipped=True))
            continue
        show = partial(progress.update, path, label=name)
        show(0)
        try:
            with warnings.catch_warnings(record=True, action="always", category=ApproximateTilingWarning) as caught:
                photo = read_tagged_photo(path)
                enlarged = enlarge_photo(model, photo, factor, ensemble, precision, show)
            tiling = {str(w.message) for w in caught or () if w.category is ApproximateTilingWarning}
            has_room = sum(result.preview is not None for result in results) < _PREVIEWS
            preview = _preview(photo, enlarged, factor) if has_room else None
            with storage_errors(stems[path]):
                output = _save_new(stems[path], encode_photo(enlarged), taken)
            results.append(Enlargement(path, name, output, " ".join([*tiling, *photo.notes]), preview))
            del enlarged
        except (DataError, StorageError) as error:
            note = str(error).replace(f"{path} ", "It ").replace(str(path), name).encode(errors="replace").decode()
            results.append(Enlargement(path, name, note=note, is_skipped=isinstance(error, NotAPictureError)))
        progress.finish(path, f"{name}: {'done' if results[-1].output else results[-1].note}")
    if all(result.is_skipped for result in results):
        reasons = "".join(f"\n- {result.name}: {result.note}" for result in results[:10])
        raise DataError(f"{source} has no image to enlarge.{reasons}")
    return results


def encode_photo(photo: Photo) -> bytes:
    """A PNG file that is shown and printed as the photo's own was."""
    chunks = dict([*photo.colour_chunks.items(), _OWN_MARK])
    if photo.colour_profile:
        chunks[b"iCCP"] = b"ICC profile\0\0" + zlib.compress(photo.colour_profile)
    per_metre = [dots / _METRES_PER_INCH for dots in photo.dpi]
    if per_metre and all(1 <= dots < 2**31 for dots in per_metre):
        chunks[b"pHYs"] = struct.pack(">IIB", *map(round, per_metre), 1)
    return encode_png(photo.pixels, chunks)


def _walk(folder: Path, destination: Path, seen: set[Path]) -> Iterator[tuple[Path, str]]:
    """Everything under `folder`, with the reason if it is to be skipped."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            yield path, "It is hidden."
        elif not (os.access(path, os.R_OK) and (path.is_file() or path.is_dir())):
            yield path, "It cannot be opened."
        elif path.is_file():
            is_own = path.resolve().is_relative_to(destination.resolve()) and _OWN_MARK in leading_chunks(path)
            yield path, "It is an earlier result. To enlarge it again, choose another destination." if is_own else ""
        elif path.resolve() == destination.resolve():
            yield path, "It is the destination."
        elif path.resolve() in seen:
            yield path, "It is a link to a folder above it."
        else:
            yield from _walk(path, destination, seen | {path.resolve()})


def _output_stems(sources: list[Path], root: Path, destination: Path, factor: int) -> dict[Path, Path]:
    if destination.suffix.lower() in IMAGE_SUFFIXES and not destination.is_dir():
        if len(sources) > 1 or destination.suffix.lower() != ".png":
            raise SettingsError("destination must be a folder, or a .png file when source is one file.")
        return dict.fromkeys(sources, destination.with_suffix(""))
    uses = Counter((path.parent, name_key(path)) for path in sources)
    names = {
        path: path.stem if uses[path.parent, name_key(path)] == 1 else path.name.replace(".", "_") for path in sources
    }
    return {path: destination / path.parent.relative_to(root) / f"{name}_x{factor}" for path, name in names.items()}


def _save_new(stem: Path, content: bytes, taken: set[Path]) -> Path:
    """Overwrites nothing. A file that already holds this content is kept as the output."""
    for name in numbered(stem.name):
        path = stem.with_name(f"{name}.png")
        if not (path.exists() or path.is_symlink()):
            write_file(path, content)
            break
        could_be_ours = path not in taken and path.is_file() and path.stat().st_size == len(content)
        if could_be_ours and path.read_bytes() == content:
            break
    taken.add(path)
    return path


def _preview(before: Photo, after: Photo, factor: int) -> tuple[Tensor, Tensor]:
    lr = on_background(before)
    _, rows, columns = window = busiest_window(lr - lr.roll((1, 1), (1, 2)), 480 // factor)
    detail = after.pixels[rows.start * factor : rows.stop * factor, columns.start * factor : columns.stop * factor]
    return bicubic(lr[window], factor), on_background(Photo(detail))
