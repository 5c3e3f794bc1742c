"""Enlarging a photo's pixels, with their greyscale, alpha and bit depth."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor, nn

from srcaps_lib.images import Photo, bicubic, to_pixels, to_tensor
from srcaps_lib.images.crops import widened
from srcaps_lib.models.layers import COLOURS, Bicubic
from srcaps_lib.upscale.enlarging import check_output_size, for_each_tile, upscale

_DEEP_WHITE = 65535
_FAINT = 32  # A pixel this many times more transparent than a neighbour hardly shows, so its colour may be anything.


def enlarge_photo(
    model: nn.Module,
    photo: Photo,
    factor: int,
    ensemble: bool = False,
    precision: str = "float32",
    on_progress: Callable[[float], None] | None = None,
) -> Photo:
    """What the network learned nothing about is interpolated: alpha, and values far outside the picture's range."""
    height, width, channels = photo.pixels.shape
    check_output_size(height, width, factor)
    pixels = np.empty((height * factor, width * factor, channels), photo.pixels.dtype)
    source = _with_visible_colours(photo).pixels
    colours = channels - 1 if photo.has_alpha else channels
    is_deep = pixels.dtype == np.uint16
    low, high = _used_range(source[..., :colours]) if is_deep else (0.0, 1.0)
    image = to_tensor(source[..., :colours]).sub_(low).div_(high - low).clamp_(0, 1).expand(COLOURS, -1, -1)

    def store(rows: slice, columns: slice, values: Tensor) -> None:
        values = values.clamp(0, 1).mean(0, keepdim=True) if photo.is_grey else values
        if photo.has_alpha or (low, high) != (0, 1):
            down, across = (slice(axis.start // factor, axis.stop // factor) for axis in (rows, columns))
            outer, inner = widened((slice(None), down, across), Bicubic.reach)
            rest = to_tensor(source[outer[1:]])
            rest[:colours] -= rest[:colours].clamp(low, high)
            rest = bicubic(rest, factor)[:, inner[1].start * factor :, inner[2].start * factor :]
            rest = rest[:, : values.shape[1], : values.shape[2]]
            rest[:colours] += low + (high - low) * values.clamp(0, 1)
            values = rest
        pixels[rows, columns] = to_pixels(values, pixels.dtype)

    precision = "float32" if is_deep else precision
    if ensemble:
        whole = upscale(model, image, factor=factor, precision=precision, ensemble=True, on_progress=on_progress)
        store(slice(0, len(pixels)), slice(0, pixels.shape[1]), whole)
    else:
        for_each_tile(model, image, store, factor=factor, precision=precision, on_progress=on_progress)
    return replace(photo, pixels=pixels, dpi=tuple(factor * dots for dots in photo.dpi))


def _with_visible_colours(photo: Photo) -> Photo:
    """Hidden pixels take the nearest visible colour. Their own would be spread into the edge as a fringe."""
    if not photo.has_alpha:
        return photo
    alpha = photo.pixels[..., -1]
    hidden = alpha <= cv2.dilate(alpha, np.ones((3, 3))) // _FAINT
    if hidden.all() or not hidden.any():
        return photo
    rows, columns = ndimage.distance_transform_edt(hidden, return_distances=False, return_indices=True)
    return replace(photo, pixels=np.dstack([photo.pixels[rows, columns, :-1], alpha]))


def _used_range(values: NDArray[Any]) -> tuple[float, float]:
    """What the network sees as black and white. Sensor data fills a small part of 16 bits, and would look flat."""
    first, last = np.percentile(values, (1, 99))
    spread = last - first or _DEEP_WHITE
    usual = values[(values >= first - spread) & (values <= last + spread)]  # Without dead and hot pixels.
    low, high = int(usual.min()), int(usual.max())
    if not 0 < high - low < _DEEP_WHITE / 2:
        return 0.0, 1.0
    room = (high - low) / 8  # Sharpened peaks pass the input's, but not the limit of its bits.
    return max(low - room, 0) / _DEEP_WHITE, min(high + room, 2 ** high.bit_length() - 1) / _DEEP_WHITE
