"""The losses that learn nothing. Each takes (N, 3, H, W) output and target; a dict holds terms to be added."""

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from srcaps_lib.images import filters, regions
from srcaps_lib.images.perceptual import lpips_network
from srcaps_lib.images.ssim import WINDOW, ssim_maps

_SCALE_WEIGHTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)  # Wang, Simoncelli and Bovik 2003.


def l1(sr: Tensor, hr: Tensor) -> Tensor:
    return functional.l1_loss(sr, hr)


def l2(sr: Tensor, hr: Tensor) -> Tensor:
    return functional.mse_loss(sr, hr)


def charbonnier(sr: Tensor, hr: Tensor, epsilon: float = 1e-3) -> Tensor:
    """L1, rounded off for errors under `epsilon`."""
    return torch.sqrt((sr - hr).square() + epsilon**2).mean()


def fft(sr: Tensor, hr: Tensor) -> Tensor:
    """L1 of the real and imaginary parts of the error's spectrum. It is orthonormal, so a weight suits any patch."""
    return torch.view_as_real(torch.fft.rfft2(sr - hr, norm="ortho")).abs().mean()


class PerceptualLoss(nn.Module):
    """LPIPS, whose network stays frozen."""

    def __init__(self) -> None:
        super().__init__()
        self.network = copy.deepcopy(lpips_network())  # Training moves it to its device.

    def forward(self, sr: Tensor, hr: Tensor) -> Tensor:
        return self.network(sr, hr, normalize=True).mean()


def sobel(sr: Tensor, hr: Tensor) -> Tensor:
    return l1(filters.sobel_edges(sr), filters.sobel_edges(hr))


def diagonal(sr: Tensor, hr: Tensor) -> Tensor:
    return l1(filters.diagonal_edges(sr), filters.diagonal_edges(hr))


def corner(sr: Tensor, hr: Tensor) -> Tensor:
    return l1(filters.corner_edges(sr), filters.corner_edges(hr))


def with_l1(edges: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor, Tensor], dict[str, Tensor]]:
    return lambda sr, hr: {"l1": l1(sr, hr), edges.__name__: edges(sr, hr)}


def unsharp_l1(sr: Tensor, hr: Tensor) -> Tensor:
    return l1(sr, filters.unsharp(hr))


def ssim(sr: Tensor, hr: Tensor) -> Tensor:
    return 1 - ssim_maps(sr, hr)[0].mean()


def ms_ssim(sr: Tensor, hr: Tensor) -> Tensor:
    """On as many of the five scales as fit the patch, with their weights renormalised."""
    scales = sum(math.ceil(min(sr.shape[2:]) / 2**level) >= WINDOW for level in range(len(_SCALE_WEIGHTS)))
    weights = _SCALE_WEIGHTS[:scales]
    index = torch.ones((), device=sr.device)
    for level, weight in enumerate(weights):
        if level:
            # With channels last, pooling's backward pass may abort on Apple's GPUs.
            sr, hr = (functional.avg_pool2d(image.contiguous(), 2, ceil_mode=True) for image in (sr, hr))
        similarity, contrast = ssim_maps(sr, hr)
        factor = (similarity if level + 1 == scales else contrast).mean((2, 3))
        # A fractional power has no value below zero and no gradient at it.
        index = index * factor.clamp(min=1e-4) ** (weight / sum(weights))
    return 1 - index.mean()


def three_psnr(sr: Tensor, hr: Tensor) -> Tensor:
    return -regions.three_psnr(sr, hr, filters.region_masks(hr, sr)).mean()


def three_ssim(sr: Tensor, hr: Tensor) -> Tensor:
    return 1 - regions.three_ssim(sr, hr, filters.region_masks(hr, sr)).mean()
