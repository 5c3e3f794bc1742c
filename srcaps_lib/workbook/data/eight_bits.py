"""The pixels that training, scoring and the explorer see of a photo: 8-bit RGB, laid on a page if it is transparent."""

import numpy as np
import torch
from numpy.typing import NDArray

from srcaps_lib.images.decoding import Photo
from srcaps_lib.images.tensors import to_pixels
from srcaps_lib.patches import Pixels
from srcaps_lib.workbook.data.levels import FULL_RANGE, Levels, used_levels, usual_extremes
from srcaps_lib.workbook.data.transparency import on_page, with_visible_colours

_WIDENING = FULL_RANGE // 255  # From 8 bits to 16.


def opacity(photo: Photo, white_level: int | None) -> NDArray[np.float32] | None:
    """(H, W) in [0, 1], or None for an opaque photo. A 12-bit file's alpha may have 12 bits too."""
    if not photo.has_alpha:
        return None
    alpha = photo.pixels[..., -1]
    opaque = np.iinfo(alpha.dtype).max
    if photo.is_deep and white_level and alpha.max() <= white_level:
        opaque = white_level
    return None if alpha.min() == opaque else alpha / np.float32(opaque)


def visible_extremes(photo: Photo) -> tuple[int, int] | None:
    """None unless the photo has 16 bits and is not flat."""
    if not photo.is_deep:
        return None
    colours = with_visible_colours(photo).rgb
    return usual_extremes(colours) if (colours != colours[0, 0]).any() else None


def levels_for(extremes: tuple[int, int] | None, white_level: int | None) -> Levels:
    """A white level of all 16 bits, set on purpose, says that the pictures are as dark or as faint as they look."""
    if extremes is None or white_level == FULL_RANGE:
        return 0, white_level or FULL_RANGE
    return used_levels(*extremes, white_level or FULL_RANGE)


def to_eight_bits(photo: Photo, white_level: int | None, levels: Levels | None = None) -> Pixels:
    """`levels` are in 16 bits. By default, a 16-bit photo's are those that it uses, and an 8-bit one stays as it is."""
    pixels = photo.rgb
    if photo.is_deep or levels:
        black, white = levels or levels_for(visible_extremes(photo), white_level)
        image = torch.from_numpy(pixels.astype(np.float32)).permute(2, 0, 1)
        if not photo.is_deep:
            image *= _WIDENING
        pixels = to_pixels(image.sub_(black).div_(white - black))
    alpha = opacity(photo, white_level)
    if alpha is None:
        return pixels
    return to_pixels(on_page(torch.from_numpy(pixels / np.float32(255)).permute(2, 0, 1), torch.from_numpy(alpha)))


def levels_of_a_copy(photo: Photo, levels: Levels, white_level: int | None) -> Levels:
    """For an 8-bit file of a 16-bit picture, whose 255 stands for the white level."""
    factor = 1 if photo.is_deep else FULL_RANGE / (white_level or FULL_RANGE)
    return levels[0] * factor, levels[1] * factor
