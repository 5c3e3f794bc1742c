"""The losses that learn nothing. Each takes (N, 3, H, W) output and target; a dict holds terms to be added."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from srcaps_lib.images import filters, regions
from srcaps_lib.images.perceptual import lpips_network
from srcaps_lib.images.ssim import multi_scale_ssim, ssim_map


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


def fft_unnormalised(sr: Tensor, hr: Tensor) -> Tensor:
    """As BasicSR's users have it. It is `fft` times the patch's side."""
    return torch.view_as_real(torch.fft.rfft2(sr - hr)).abs().mean()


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
    return 1 - ssim_map(sr, hr).mean()


def ms_ssim(sr: Tensor, hr: Tensor) -> Tensor:
    def halved(image: Tensor) -> Tensor:
        # With channels last, pooling's backward pass may abort on Apple's GPUs.
        return functional.avg_pool2d(image.contiguous(), 2, ceil_mode=True)

    # A fractional power has no value below zero and no gradient at it.
    return 1 - multi_scale_ssim(sr, hr, halved, least=1e-4).mean()


def three_psnr(sr: Tensor, hr: Tensor) -> Tensor:
    return -regions.three_psnr(sr, hr, filters.region_masks(hr, sr)).mean()


def three_ssim(sr: Tensor, hr: Tensor) -> Tensor:
    return 1 - regions.three_ssim(sr, hr, filters.region_masks(hr, sr)).mean()
