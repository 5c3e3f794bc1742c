"""Enlarging a photo's pixels, with their greyscale, alpha and bit depth."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from srcaps_lib.images import bicubic
from srcaps_lib.images.decoding import Photo
from srcaps_lib.images.tensors import to_pixels, to_tensor
from srcaps_lib.models.layers import COLOURS, Bicubic
from srcaps_lib.upscale.enlarging import check_output_size, for_each_tile, upscale
from srcaps_lib.workbook.crops import widened
from srcaps_lib.workbook.data.levels import FULL_RANGE, used_levels, usual_extremes
from srcaps_lib.workbook.data.transparency import with_visible_colours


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
    source = with_visible_colours(photo).pixels
    colours = channels - 1 if photo.has_alpha else channels
    low, high = 0.0, 1.0
    if photo.is_deep:
        low, high = (level / FULL_RANGE for level in used_levels(*usual_extremes(source[..., :colours])))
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

    precision = "float32" if photo.is_deep else precision
    if ensemble:
        whole = upscale(model, image, factor=factor, precision=precision, ensemble=True, on_progress=on_progress)
        store(slice(0, len(pixels)), slice(0, pixels.shape[1]), whole)
    else:
        for_each_tile(model, image, store, factor=factor, precision=precision, on_progress=on_progress)
    return replace(photo, pixels=pixels, dpi=tuple(factor * dots for dots in photo.dpi))
