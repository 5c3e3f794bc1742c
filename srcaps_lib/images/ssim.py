"""SSIM as a map (Wang et al. 2004). Regions need the map, and losses need unclamped input. Libraries offer neither."""

import math
from collections.abc import Callable

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from srcaps_lib.images.strips import by_strips

WINDOW = 11
_SIGMA = 1.5
_LUMINANCE_CONSTANT, _CONTRAST_CONSTANT = 0.01**2, 0.03**2
_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)  # Wang, Simoncelli and Bovik 2003.


def _local_means(maps: Tensor) -> Tensor:
    taps = torch.exp(
        -((torch.arange(WINDOW, device=maps.device, dtype=maps.dtype) - WINDOW // 2) ** 2) / (2 * _SIGMA**2)
    )
    # Scoring whole images, where OpenCV is ten times faster.
    if maps.is_cpu and maps.dtype == torch.float32 and not maps.requires_grad:
        window, inside = (taps / taps.sum()).numpy(), slice(WINDOW // 2, -(WINDOW // 2))
        blurred = (cv2.sepFilter2D(plane, -1, window, window)[inside, inside] for plane in maps[0].numpy())
        return torch.from_numpy(np.stack(list(blurred)))[None]
    channels = maps.shape[1]
    kernel = (taps / taps.sum()).expand(channels, 1, 1, WINDOW)
    return functional.conv2d(functional.conv2d(maps, kernel, groups=channels), kernel.mT, groups=channels)


def ssim_maps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The SSIM map and its contrast-structure factor: (N, C, H, W) of range 1 to (N, C, H - 10, W - 10)."""
    # In terms of the sum and the difference, four maps serve for the usual five, and equal images give exactly 1.
    total, difference = first + second - 1, first - second
    maps = torch.stack([total, difference, total.square(), difference.square()])
    means = _local_means(maps.flatten(0, 2)[None].contiguous()).view(*maps.shape[:3], -1, maps.shape[4] - WINDOW + 1)
    mean_total, mean_difference, total_squared, difference_squared = means.unbind(0)
    spread_total, spread_difference = total_squared - mean_total**2, difference_squared - mean_difference**2

    def similarity(alike: Tensor, unlike: Tensor, constant: float) -> Tensor:
        return (alike - unlike + 2 * constant) / (alike + unlike + 2 * constant)

    contrast = similarity(spread_total, spread_difference, _CONTRAST_CONSTANT)
    return similarity((mean_total + 1) ** 2, mean_difference**2, _LUMINANCE_CONSTANT) * contrast, contrast


def ssim_map(first: Tensor, second: Tensor, contrast_only: bool = False) -> Tensor:
    """One of those two, in little memory."""

    def of_strip(first: Tensor, second: Tensor) -> Tensor:
        similarity, contrast = ssim_maps(first, second)
        return contrast if contrast_only else similarity

    return by_strips(of_strip, first, second, reach=WINDOW // 2)


def multi_scale_ssim(first: Tensor, second: Tensor, halved: Callable[[Tensor], Tensor], least: float = 0) -> Tensor:
    """(N, C), on as many of the five scales as fit, with their weights renormalised. No factor is below `least`."""
    scales = sum(math.ceil(min(first.shape[2:]) / 2**level) >= WINDOW for level in range(len(_SCALE_WEIGHTS)))
    weights = _SCALE_WEIGHTS[:scales]
    index = torch.ones((), device=first.device)
    for level, weight in enumerate(weights):
        if level:
            first, second = halved(first), halved(second)
        factor = ssim_map(first, second, contrast_only=level + 1 < scales).mean((2, 3))
        index = index * factor.clamp(min=least) ** (weight / sum(weights))
    return index
