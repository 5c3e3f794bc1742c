"""Pictures with an alpha channel."""

from dataclasses import replace

import cv2
import numpy as np
from torch import Tensor

from srcaps_lib.images.decoding import Photo
from srcaps_lib.images.tensors import to_tensor

PAGE_GREY = 240 / 255
_FAINT = 32  # A pixel this many times more transparent than a neighbour hardly shows, so its colour may be anything.


def with_visible_colours(photo: Photo) -> Photo:
    """Hidden pixels take the nearest visible colour. Their own would be spread into the edge as a fringe."""
    if not photo.has_alpha:
        return photo
    alpha = photo.pixels[..., -1]
    hidden = alpha <= cv2.dilate(alpha, np.ones((3, 3))) // _FAINT
    if hidden.all() or not hidden.any():
        return photo
    from scipy import ndimage  # Few pictures need it, and every process would wait for it.

    rows, columns = ndimage.distance_transform_edt(hidden, return_distances=False, return_indices=True)
    return replace(photo, pixels=np.dstack([photo.pixels[rows, columns, :-1], alpha]))


def on_background(photo: Photo) -> Tensor:
    """RGB (3, H, W) as it looks on a light grey page."""
    image = to_tensor(photo.rgb).contiguous()
    return on_page(image, to_tensor(photo.pixels[..., -1:])) if photo.has_alpha else image


def on_page(image: Tensor, opacity: Tensor) -> Tensor:
    return PAGE_GREY + (image - PAGE_GREY) * opacity
