"""Li and Bovik's three-component PSNR and SSIM, which serve as scores and as losses."""

import torch
from torch import Tensor

from srcaps_lib.images.ssim import WINDOW, ssim_map

PSNR_WEIGHTS = (0.7, 0.15, 0.15)
_LEAST_ERROR = 1e-10  # Caps a region at 100 dB, so that one exact region does not make the whole infinite.


def _region_means(values: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Per image and region: the mean of `values` (N, C, H, W), and whether the region has any pixel."""
    sizes = masks.sum((2, 3))
    return (values.mean(1, keepdim=True) * masks).sum((2, 3)) / sizes.clamp(min=1), sizes > 0


def three_psnr(first: Tensor, second: Tensor, masks: Tensor) -> Tensor:
    """The weighted PSNR of each image, (N,). An empty region drops out."""
    errors, present = _region_means((first - second).square(), masks)
    weights = torch.stack([weight * present[:, index] for index, weight in enumerate(PSNR_WEIGHTS)], dim=1)
    return (-10 * torch.log10(errors + _LEAST_ERROR) * weights).sum(1) / weights.sum(1)


def three_ssim(first: Tensor, second: Tensor, masks: Tensor) -> Tensor:
    """SSIM with region weights 1, 0, 0: its mean over edges, or over all of an image without edges. (N,)."""
    similarity, margin = ssim_map(first, second), WINDOW // 2
    on_edges, present = _region_means(similarity, masks[:, :1, margin:-margin, margin:-margin])
    return torch.where(present[:, 0], on_edges[:, 0], similarity.mean((1, 2, 3)))
