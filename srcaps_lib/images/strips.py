"""Computing a map of a large image a few rows at a time, so that its working copies stay small."""

import math
from collections.abc import Callable
from itertools import pairwise

from torch import Tensor

_STRIP_PIXELS, _LEAST_ROWS = 2**17, 160


def by_strips(local: Callable[..., Tensor], *images: Tensor, reach: int = 0) -> Tensor:
    """`local(*images)`, for a map (..., H, W) whose pixels depend only on those within `reach`.

    The map may lack a border, as that of a convolution without padding does.
    """
    height, width = images[0].shape[-2:]
    count = math.ceil(height / max(_STRIP_PIXELS // max(width, 1), _LEAST_ROWS))
    if count <= 1:
        return local(*images)
    filled = 0
    for top, bottom in pairwise(height * index // count for index in range(count + 1)):
        first, last = max(top - reach, 0), min(bottom + reach, height)
        strip = local(*(image[..., first:last, :] for image in images))
        border = (last - first - strip.shape[-2]) // 2
        if top == 0:
            whole = strip.new_empty(*strip.shape[:-2], height - 2 * border, strip.shape[-1])
        own = strip[..., max(top - first - border, 0) : bottom - first - border, :]
        whole[..., filled : filled + own.shape[-2], :] = own
        filled += own.shape[-2]
    return whole
