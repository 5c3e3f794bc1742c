"""From a pair of files to 8-bit pixels, with what could make their scores wrong."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from srcaps_lib.base.errors import DataError
from srcaps_lib.data import partners
from srcaps_lib.data.layouts import UNCHECKED, Pair
from srcaps_lib.data.likeness import Signature, signature
from srcaps_lib.data.names import some
from srcaps_lib.images import bicubic, downscale, read_photo, to_pixels, to_tensor

FULL_RANGE = 65535
_NOTABLE_SHIFT = 0.2  # LR pixels. Taking every second pixel, with no filter, shifts by 0.35.
Pixels = NDArray[np.uint8]


@dataclass(frozen=True)
class Findings:
    pair: Pair
    peaks: dict[Path, int]  # The brightest value of each 16-bit file that is not flat.
    shift: float
    is_unlike: bool  # The LR file seems to show something else, and the user has accepted that.


@dataclass(frozen=True)
class Decoded:
    hr: Pixels
    lr: Pixels
    file_size: tuple[int, int]
    content: str
    signature: Signature
    is_flat: bool
    findings: Findings


def decode(pair: Pair, scale: int, white_level: int) -> Decoded:
    peaks: dict[Path, int] = {}

    def read(path: Path) -> Pixels:
        pixels = read_photo(path).rgb
        if pixels.dtype == np.uint8:
            return pixels
        if (pixels != pixels[0, 0]).any():
            peaks[path] = int(pixels.max())
        return to_eight_bits(pixels, white_level)

    whole = read(pair.hr)
    height, width = whole.shape[0] // scale, whole.shape[1] // scale
    hr, likeness = whole[: height * scale, : width * scale], signature(whole)
    content, shift, instead = likeness["pixels"], 0.0, None
    if pair.lr is None:
        lr = to_pixels(downscale(to_tensor(hr), scale)) if hr.size else np.empty((height, width, 3), np.uint8)
    else:
        lr = read(pair.lr)
        if lr.shape[:2] != (height, width):
            raise DataError(
                f"{pair.lr} is {lr.shape[1]}x{lr.shape[0]}, but {pair.hr.name} is {whole.shape[1]}x{whole.shape[0]}, "
                f"so at x{scale} it must be {width}x{height}."
            )
        instead = partners.mismatch(hr, lr)
        if instead and pair.is_checked:
            raise DataError(
                f"{pair.lr} should show {pair.hr}, but shows {instead}. Replace it, or remove both files. "
                f"If the pair is right, add {UNCHECKED} to the set's name."
            )
        content, shift = content + signature(lr)["pixels"], partners.shift(hr, lr)
    size = whole.shape[0], whole.shape[1]
    return Decoded(hr, lr, size, content, likeness, _is_flat(hr, scale), Findings(pair, peaks, shift, bool(instead)))


def to_eight_bits(pixels: NDArray[np.uint16], white_level: int) -> Pixels:
    return to_pixels(torch.from_numpy(pixels.astype(np.float32)).div_(white_level).permute(2, 0, 1))


def _is_flat(hr: Pixels, scale: int) -> bool:
    """Whether bicubic restores all that is scored of it, which makes PSNR infinite."""

    def is_restored(pixels: Pixels, last_row: int) -> bool:
        restored = to_pixels(bicubic(downscale(to_tensor(pixels), scale), scale))
        return bool((restored == pixels)[scale:last_row, scale:-scale].all())

    # A strip from the top settles it for nearly every picture.
    return min(hr.shape[:2]) > 2 * scale and is_restored(hr[: 12 * scale], 2 * scale) and is_restored(hr, -scale)


def range_problems(findings: list[Findings], white_level: int | None) -> Iterator[str]:
    """Each folder's brightest 16-bit file decides, since one picture may just be dark."""
    peaks = sorted((peak, path) for found in findings for path, peak in found.peaks.items())
    for peak, path in {path.parent: (peak, path) for peak, path in peaks}.values():
        bits = next(bits for bits in (8, 10, 12, 14, 16) if peak < 2**bits)
        if white_level is None and bits < 16:
            yield (
                f"The 16-bit files in {path.parent} reach only {peak} ({path.name}), so they seem to hold {bits} bits. "
                f"Set white_level to {2**bits - 1}, or to {FULL_RANGE} if the pictures really are that dark."
            )
        elif white_level is not None and peak > white_level:
            yield f"{path} reaches {peak}, above the white_level of {white_level}. Try {2**bits - 1}."


def remarks(findings: list[Findings], white_level: int) -> list[str]:
    dark = [path.name for found in findings for path, peak in found.peaks.items() if peak <= white_level // 16]
    shifted = [found for found in findings if found.shift >= _NOTABLE_SHIFT]
    notes = []
    if dark:
        notes.append(f"16-bit files so dark that 16 grey levels or fewer remain: {some(dark)}.")
    if unlike := [found.pair.hr.name for found in findings if found.is_unlike]:
        notes.append(f"these LR files seem to show another picture, but are used unchecked: {some(unlike)}.")
    if shifted:
        notes.append(
            f"in {len(shifted)} of {len(findings)} pairs ({some([found.pair.hr.name for found in shifted])}) the LR "
            f"picture is shifted, by about {np.median([found.shift for found in shifted]):.1f} LR pixels. "
            "That lowers scores, and favours blurry methods."
        )
    return notes
