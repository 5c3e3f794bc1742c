"""The metrics that need no weights. Each takes an output and its reference, (1, C, H, W) in [0, 1]."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from srcaps_lib.images import regions
from srcaps_lib.images.filters import gradients, region_masks, regions_by_strength
from srcaps_lib.images.ssim import multi_scale_ssim, ssim_map
from srcaps_lib.images.strips import by_strips
from srcaps_lib.metrics.flip import flip_errors


def _decibels(squared_errors: Tensor) -> float:
    return float(-10 * squared_errors.mean(dtype=torch.float64).log10())


def psnr(sr: Tensor, hr: Tensor) -> float:
    return _decibels(by_strips(lambda sr, hr: (sr - hr).square().mean(1), sr, hr))


def _mean_over_channels(measure: Callable[[Tensor, Tensor], Tensor], sr: Tensor, hr: Tensor) -> Tensor:
    """One at a time, since a large picture's maps take much memory."""
    return torch.stack([measure(*planes).mean() for planes in zip(sr.split(1, 1), hr.split(1, 1), strict=True)]).mean()


def ssim(sr: Tensor, hr: Tensor) -> Tensor:
    return _mean_over_channels(ssim_map, sr, hr)


def three_psnr(sr: Tensor, hr: Tensor) -> Tensor:
    return regions.three_psnr(sr, hr, region_masks(hr, sr))


def three_ssim(sr: Tensor, hr: Tensor) -> Tensor:
    return regions.three_ssim(sr, hr, region_masks(hr, sr))


def _halved_as_by_piq(image: Tensor) -> Tensor:
    """The paper's figures come from that library, which repeats the first row and column if either side is odd."""
    padding = max(image.shape[2] % 2, image.shape[3] % 2)
    return functional.avg_pool2d(functional.pad(image, (padding, 0, padding, 0), mode="replicate"), 2)


def ms_ssim(sr: Tensor, hr: Tensor) -> Tensor:
    return _mean_over_channels(partial(multi_scale_ssim, halved=_halved_as_by_piq), sr, hr)


def flip(sr: Tensor, hr: Tensor) -> Tensor:
    return flip_errors(sr, hr).mean()


def _edges_by_direction(image: Tensor) -> dict[str, Tensor]:
    """Masks of the edge pixels, by their direction to the nearest 45 degrees."""
    along_x, along_y = (gradient.abs() for gradient in gradients(image))
    strength, slope = torch.hypot(along_x, along_y), math.tan(math.pi / 8)
    edges = regions_by_strength(strength, strength, strength.max())[:, :1].bool()
    horizontal, vertical = along_x < slope * along_y, along_y < slope * along_x
    return {
        "horizontal": edges & horizontal,
        "vertical": edges & vertical,
        "diagonal": edges & ~(horizontal | vertical),
    }


def _psnr_within(mask: Tensor, sr: Tensor, hr: Tensor) -> float:
    return _decibels((sr - hr).square().masked_select(mask))


def psnr_horizontal(sr: Tensor, hr: Tensor) -> float:
    return _psnr_within(_edges_by_direction(hr)["horizontal"], sr, hr)


def psnr_vertical(sr: Tensor, hr: Tensor) -> float:
    return _psnr_within(_edges_by_direction(hr)["vertical"], sr, hr)


def psnr_diagonal(sr: Tensor, hr: Tensor) -> float:
    return _psnr_within(_edges_by_direction(hr)["diagonal"], sr, hr)


def diagonal_gap(sr: Tensor, hr: Tensor) -> float:
    edges = _edges_by_direction(hr)
    return _psnr_within(edges["diagonal"], sr, hr) - _psnr_within(edges["horizontal"] | edges["vertical"], sr, hr)
