"""Enlarging people's own files, keeping their greyscale, alpha, bit depth and colour profile."""

import io
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

import cv2
import numpy as np
import tifffile
from PIL import Image
from torch import Tensor, nn

from srcaps_lib.base import workbook
from srcaps_lib.base.errors import DataError, SettingsError, StorageError
from srcaps_lib.base.files import storage_errors, write_file
from srcaps_lib.base.progress import Progress
from srcaps_lib.config import Settings
from srcaps_lib.data.layouts import image_files, name_key
from srcaps_lib.data.sources import built_in_photo
from srcaps_lib.images import IMAGE_SUFFIXES, Photo, bicubic, read_photo, to_pixels, to_tensor
from srcaps_lib.images.crops import busiest_window
from srcaps_lib.upscale import ApproximateTilingWarning, check_output_size, for_each_tile, upscale

EXAMPLE = "chelsea.png"
_PREVIEWS = 4


@dataclass(frozen=True)
class Enlargement:
    source: Path
    output: Path | None = None
    note: str = ""  # Why there is no output, or what to know about it.
    preview: tuple[Tensor, Tensor] | None = None  # One detail, under bicubic and under the model.


def enlarge_photo(
    model: nn.Module, photo: Photo, ensemble: bool = False, on_progress: Callable[[float], None] | None = None
) -> Photo:
    """The network sees the colours as stored. Alpha is interpolated, since it learned nothing about that."""
    scale: int = model.scale  # type: ignore[assignment]
    height, width, channels = photo.pixels.shape
    check_output_size(height, width, scale)
    pixels, done = np.empty((height * scale, width * scale, channels), photo.pixels.dtype), 0

    def store(rows: slice, columns: slice, values: Tensor) -> None:
        nonlocal done
        colours = values.clamp(0, 1).mean(0, keepdim=True) if photo.is_grey else values
        pixels[rows, columns, : len(colours)] = to_pixels(colours, pixels.dtype)
        done += values[0].numel()
        if on_progress:
            on_progress(done / pixels[..., 0].size)

    if ensemble:
        store(slice(None), slice(None), upscale(model, to_tensor(photo.rgb), ensemble=True, on_progress=on_progress))
    else:
        for_each_tile(model, to_tensor(photo.rgb), store)
    if photo.has_alpha:
        pixels[..., -1:] = to_pixels(bicubic(to_tensor(photo.pixels[..., -1:]), scale), pixels.dtype)
    return Photo(pixels, photo.colour_profile)


def encode_photo(photo: Photo) -> tuple[bytes, str]:
    """A lossless file and its ending: PNG, or TIFF for 16-bit grey with alpha, which no PNG writer here keeps."""
    buffer, channels, profile = io.BytesIO(), photo.pixels.shape[2], photo.colour_profile
    if photo.pixels.dtype == np.uint8 or channels == 1:
        pixels = photo.pixels[..., 0] if channels == 1 else photo.pixels
        Image.fromarray(pixels).save(buffer, "PNG", icc_profile=profile, compress_level=2)
        return buffer.getvalue(), ".png"
    if channels == 2:
        tifffile.imwrite(
            buffer, photo.pixels, photometric="minisblack", extrasamples=["unassalpha"], iccprofile=profile
        )
        return buffer.getvalue(), ".tif"
    kinds, contents = ([cv2.IMAGE_METADATA_ICCP], [np.frombuffer(profile, np.uint8)]) if profile else ([], [])
    _, encoded = cv2.imencodeWithMetadata(".png", photo.pixels[..., [2, 1, 0, 3][:channels]], kinds, contents)
    return encoded.tobytes(), ".png"


def find_sources(settings: Settings) -> list[Path]:
    source = workbook.resolve(settings.source) if settings.source else built_in_photo(EXAMPLE)
    found = image_files(source) if source.is_dir() else [source] * source.exists()
    if not found:
        raise DataError(f"{source} is not an image, or a folder with {', '.join(IMAGE_SUFFIXES)} files directly in it.")
    return found


def _save_new(stem: Path, content: bytes, suffix: str, taken: set[Path]) -> Path:
    """Overwrites nothing. A file that already holds this content is kept as the output."""
    for number in count(1):
        path = stem.with_name(stem.name + f"-{number}" * (number > 1) + suffix)
        if not (path.exists() or path.is_symlink()):
            write_file(path, content)
            break
        if (
            path not in taken
            and path.is_file()
            and path.stat().st_size == len(content)
            and path.read_bytes() == content
        ):
            break
    taken.add(path)
    return path


def _output_stems(sources: list[Path], settings: Settings, scale: int) -> list[Path]:
    destination = workbook.resolve(settings.destination) if settings.destination else settings.outputs / "upscaled"
    if destination.suffix.lower() in IMAGE_SUFFIXES and not destination.is_dir():
        if len(sources) > 1 or destination.suffix.lower() != ".png":
            raise SettingsError("destination must be a folder, or a .png file when source is one file.")
        return [destination.with_suffix("")]
    uses = Counter(map(name_key, sources))
    names = (source.stem if uses[name_key(source)] == 1 else source.name.replace(".", "_") for source in sources)
    return [destination / f"{name}_x{scale}" for name in names]


def _preview(before: Photo, after: Photo, scale: int) -> tuple[Tensor, Tensor]:
    lr = to_tensor(before.rgb)
    _, rows, columns = window = busiest_window(lr - lr.roll((1, 1), (1, 2)), 480 // scale)
    detail = after.pixels[rows.start * scale : rows.stop * scale, columns.start * scale : columns.stop * scale]
    return bicubic(lr[window], scale), to_tensor(Photo(detail).rgb)


def enlarge_files(model: nn.Module, sources: list[Path], settings: Settings) -> list[Enlargement]:
    """A file that cannot be enlarged is noted, and the rest go on."""
    scale: int = model.scale  # type: ignore[assignment]
    progress, taken = Progress(len(sources)), set(sources)
    results: list[Enlargement] = []
    for source, stem in zip(sources, _output_stems(sources, settings, scale), strict=True):
        show = partial(progress.update, source, label=source.name)
        show(0)
        try:
            with warnings.catch_warnings(record=True, action="always", category=ApproximateTilingWarning) as caught:
                photo = read_photo(source)
                enlarged = enlarge_photo(model, photo, settings.ensemble, show)
            note = " ".join({str(w.message) for w in caught or () if w.category is ApproximateTilingWarning})
            note += " Only its first page or frame was enlarged." * photo.has_more_pages
            preview = _preview(photo, enlarged, scale) if len(results) < _PREVIEWS else None
            with storage_errors(stem):
                output = _save_new(stem, *encode_photo(enlarged), taken)
            results.append(Enlargement(source, output, note.strip(), preview))
            del enlarged
        except (DataError, StorageError) as error:
            results.append(Enlargement(source, note=str(error)))
        progress.finish(source, f"{source.name}: {'done' if results[-1].output else results[-1].note}")
    return results


def raise_for_failures(results: list[Enlargement]) -> None:
    if failures := [result.note for result in results if result.output is None]:
        raise DataError(f"{len(failures)} of {len(results)} files were not enlarged:\n- " + "\n- ".join(failures))
