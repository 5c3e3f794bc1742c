"""Which part of their range 16-bit pictures use. Sensor data fills little of it, and would look flat."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

FULL_RANGE = 65535
Levels = tuple[float, float]  # The stored values of black and of white.


def usual_extremes(values: NDArray[Any]) -> tuple[int, int]:
    """The least and greatest of (H, W, C), without dead and hot pixels: those that are rare, far out and alone."""
    first, last = np.percentile(values, (1, 99))
    if last == first:
        return int(values.min()), int(values.max())
    without_specks = cv2.medianBlur(np.ascontiguousarray(values), 5)  # Stars and cells are rare too, but survive this.
    unclipped = without_specks[(without_specks > 0) & (without_specks < FULL_RANGE)]  # Glare or a stamp has no detail.
    first, last = float(unclipped.min(initial=int(first))), float(unclipped.max(initial=int(last)))
    spread = last - first
    usual = values[(values >= first - spread) & (values <= last + spread)]
    return int(usual.min()), int(usual.max())


def used_levels(low: int, high: int, white: int = FULL_RANGE) -> Levels:
    """What a network sees as black and white, in a picture with these extremes. Under half the range is stretched."""
    if not 0 < high - low < white / 2:
        return 0, white
    room = (high - low) / 8  # Sharpened peaks pass the input's, but not the limit of its bits.
    return max(low - room, 0), min(high + room, 2 ** high.bit_length() - 1)
