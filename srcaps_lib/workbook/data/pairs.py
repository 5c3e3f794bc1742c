"""From a pair of files to 8-bit pixels, with what could make their scores wrong."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from srcaps_lib.errors import DataError
from srcaps_lib.images import bicubic, downscale
from srcaps_lib.images.decoding import MORE_PAGES, Photo, read_photo
from srcaps_lib.images.tensors import to_pixels, to_tensor
from srcaps_lib.patches import Pixels
from srcaps_lib.workbook.data import pair_alignment
from srcaps_lib.workbook.data.duplicate_images import Signature, signature
from srcaps_lib.workbook.data.eight_bits import levels_for, levels_of_a_copy, opacity, to_eight_bits, visible_extremes
from srcaps_lib.workbook.data.layouts import UNCHECKED, Pair
from srcaps_lib.workbook.data.levels import FULL_RANGE, Levels
from srcaps_lib.workbook.data.names import some

_NOTABLE_SHIFT = 0.2  # LR pixels. Taking every second pixel, with no filter, shifts by 0.35.
_FEW_LEVELS = 16


@dataclass
class Findings:
    pair: Pair
    extremes: dict[Path, tuple[int, int]] = field(default_factory=dict)  # Of each 16-bit file that is not flat.
    stretch: Levels | None = None  # The part of its range that a 16-bit picture uses, if that was stretched.
    is_transparent: bool = False
    shift: float = 0.0
    is_unlike: bool = False  # The LR file seems to show something else, and the user has accepted that.


@dataclass(frozen=True)
class Decoded:
    hr: Pixels
    lr: Pixels
    file_size: tuple[int, int]
    content: str
    signature: Signature
    is_flat: bool
    findings: Findings


def read_one_picture(path: Path) -> Photo:
    photo = read_photo(path)
    if MORE_PAGES in photo.notes:
        raise DataError(f"{path} is a stack of several pages or frames. Save each as a file of its own.")
    return photo


def decode(pair: Pair, scale: int, white_level: int | None) -> Decoded:
    photo, found = read_one_picture(pair.hr), Findings(pair)
    if extremes := visible_extremes(photo):
        found.extremes[pair.hr] = extremes
    levels = levels_for(extremes, white_level)
    if levels != levels_for(None, white_level):
        found.stretch = levels
    found.is_transparent = opacity(photo, white_level) is not None
    whole = to_eight_bits(photo, white_level, levels if photo.is_deep else None)

    height, width = whole.shape[0] // scale, whole.shape[1] // scale
    hr, whole_signature = whole[: height * scale, : width * scale], signature(whole)
    content = whole_signature["pixels"]
    if pair.lr is None:
        lr = to_pixels(downscale(to_tensor(hr), scale)) if hr.size else np.empty((height, width, 3), np.uint8)
    else:
        lr = _read_partner(pair.lr, levels, white_level, found)
        if lr.shape[:2] != (height, width):
            raise DataError(
                f"{pair.lr} is {lr.shape[1]}x{lr.shape[0]}, but {pair.hr.name} is {whole.shape[1]}x{whole.shape[0]}, "
                f"so at x{scale} it must be {width}x{height}."
            )
        if instead := pair_alignment.mismatch(hr, lr):
            _object_to_partner(found, instead)
        content, found.shift = content + signature(lr)["pixels"], pair_alignment.shift(hr, lr)
    size = whole.shape[0], whole.shape[1]
    return Decoded(hr, lr, size, content, whole_signature, _is_flat(hr, scale), found)


def _read_partner(path: Path, levels: Levels, white_level: int | None, found: Findings) -> Pixels:
    """Black and white are those of the HR file."""
    photo = read_one_picture(path)
    if extremes := visible_extremes(photo):
        found.extremes[path] = extremes
    if found.is_transparent and not photo.has_alpha:
        _object_to_partner(found, "it without its transparency")
    if photo.is_deep or found.stretch:
        return to_eight_bits(photo, white_level, levels_of_a_copy(photo, levels, white_level))
    return to_eight_bits(photo, white_level)


def _object_to_partner(found: Findings, shown_instead: str) -> None:
    pair, found.is_unlike = found.pair, True
    if pair.is_checked:
        raise DataError(
            f"{pair.lr} should show {pair.hr}, but shows {shown_instead}. Replace it, or remove both files. "
            f"If the pair is right, add {UNCHECKED} to the set's name."
        )


def _is_flat(hr: Pixels, scale: int) -> bool:
    """Whether bicubic restores all that is scored of it, which makes PSNR infinite."""

    def is_restored(pixels: Pixels, last_row: int) -> bool:
        restored = to_pixels(bicubic(downscale(to_tensor(pixels), scale), scale))
        return bool((restored == pixels)[scale:last_row, scale:-scale].all())

    # A strip from the top settles it for nearly every picture.
    return min(hr.shape[:2]) > 2 * scale and is_restored(hr[: 12 * scale], 2 * scale) and is_restored(hr, -scale)


def range_problems(findings: list[Findings], white_level: int | None) -> Iterator[str]:
    """Each folder's brightest 16-bit file decides, since one picture may just be dark."""
    peaks = sorted((peak, path) for found in findings for path, (_, peak) in found.extremes.items())
    for peak, path in {path.parent: (peak, path) for peak, path in peaks}.values():
        bits = next(bits for bits in (8, 10, 12, 14, 16) if peak < 2**bits)
        if white_level is None and bits < 16:
            yield (
                f"The 16-bit files in {path.parent} reach only {peak} ({path.name}), so they seem to hold {bits} bits. "
                f"Set white_level to {2**bits - 1}, or to {FULL_RANGE} if the pictures really are that dark."
            )
        elif white_level is not None and peak > white_level:
            yield f"{path} reaches {peak}, above the white_level of {white_level}. Try {2**bits - 1}."


def _levels_left(found: Findings, white_level: int) -> float:
    low, high = found.extremes.get(found.pair.hr, (0, white_level))
    black, white = found.stretch or (0, white_level)
    return 255 * (high - low) / (white - black)


def remarks(findings: list[Findings], white_level: int) -> list[str]:
    shifted = [found for found in findings if found.shift >= _NOTABLE_SHIFT]
    notes = []
    if faint := [found.pair.hr.name for found in findings if _levels_left(found, white_level) <= _FEW_LEVELS]:
        notes.append(f"16-bit files so dark or faint that {_FEW_LEVELS} grey levels or fewer remain: {some(faint)}.")
    if stretched := [found.pair.hr.name for found in findings if found.stretch]:
        notes.append(
            "16-bit pictures that fill under half of their range are stretched, as for upscaling, and PSNR is "
            f"relative to the part that they fill: {some(stretched)}."
        )
    if transparent := [found.pair.hr.name for found in findings if found.is_transparent]:
        notes.append(f"transparent pictures are laid on a light grey page: {some(transparent)}.")
    if unlike := [found.pair.hr.name for found in findings if found.is_unlike]:
        notes.append(f"these LR files seem to show another picture, but are used unchecked: {some(unlike)}.")
    if shifted:
        notes.append(
            f"in {len(shifted)} of {len(findings)} pairs ({some([found.pair.hr.name for found in shifted])}) the LR "
            f"picture is shifted, by about {np.median([found.shift for found in shifted]):.1f} LR pixels. "
            "That lowers scores, and favours blurry methods."
        )
    return notes
