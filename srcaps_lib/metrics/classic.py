"""The metrics that need no weights. Each takes an output and its reference, (1, C, H, W) in [0, 1]."""

import math
from importlib.util import find_spec

import torch
from torch import Tensor

from srcaps_lib.base.errors import SettingsError
from srcaps_lib.images import regions
from srcaps_lib.images.filters import gradients, region_masks
from srcaps_lib.images.ssim import ssim_maps

HAS_FLIP = find_spec("flip_evaluator") is not None  # It has no wheel for Linux on Arm.


def psnr(sr: Tensor, hr: Tensor) -> float:
    return float(-10 * (sr - hr).square().mean(dtype=torch.float64).log10())


def ssim(sr: Tensor, hr: Tensor) -> Tensor:
    return ssim_maps(sr, hr)[0].mean()


def three_psnr(sr: Tensor, hr: Tensor) -> Tensor:
    return regions.three_psnr(sr, hr, region_masks(hr, sr))


def three_ssim(sr: Tensor, hr: Tensor) -> Tensor:
    return regions.three_ssim(sr, hr, region_masks(hr, sr))


def ms_ssim(sr: Tensor, hr: Tensor) -> Tensor:
    import piq  # It imports torchvision, which takes seconds.

    return piq.multi_scale_ssim(sr, hr, data_range=1.0)


def flip_errors(sr: Tensor, hr: Tensor) -> Tensor:
    """Andersson et al. 2020, as (H, W)."""
    if not HAS_FLIP:
        raise SettingsError("FLIP needs a package that is not installed. Run: pip install flip-evaluator")
    import flip_evaluator

    test, reference = (image[0].permute(1, 2, 0).contiguous().numpy() for image in (sr, hr))
    errors, _, _ = flip_evaluator.evaluate(reference, test, "LDR", applyMagma=False, computeMeanError=False)
    return torch.tensor(errors).reshape(hr.shape[2:])


def flip(sr: Tensor, hr: Tensor) -> Tensor:
    return flip_errors(sr, hr).mean()


def _psnr_on_edges(sr: Tensor, hr: Tensor, *directions: str) -> float:
    """Over the reference's edge pixels whose direction, to the nearest 45 degrees, is among `directions`."""
    edges, slope = region_masks(hr)[:, :1] > 0, math.tan(math.pi / 8)
    along_x, along_y = (gradient.abs() for gradient in gradients(hr))
    masks = {"horizontal": along_x < slope * along_y, "vertical": along_y < slope * along_x}
    masks["diagonal"] = ~(masks["horizontal"] | masks["vertical"])
    chosen = edges & torch.stack([masks[direction] for direction in directions]).any(0)
    return psnr(sr[chosen], hr[chosen])


def psnr_horizontal(sr: Tensor, hr: Tensor) -> float:
    return _psnr_on_edges(sr, hr, "horizontal")


def psnr_vertical(sr: Tensor, hr: Tensor) -> float:
    return _psnr_on_edges(sr, hr, "vertical")


def psnr_diagonal(sr: Tensor, hr: Tensor) -> float:
    return _psnr_on_edges(sr, hr, "diagonal")


def diagonal_gap(sr: Tensor, hr: Tensor) -> float:
    return psnr_diagonal(sr, hr) - _psnr_on_edges(sr, hr, "horizontal", "vertical")
