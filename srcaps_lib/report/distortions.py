"""The paper's two demonstrations: unlike distortions, each tuned to the same score."""

from collections.abc import Callable

import kornia
import torch
from scipy.optimize import brentq
from torch import Tensor

from srcaps_lib.images import quantize
from srcaps_lib.metrics import score


def _distortions(image: Tensor) -> dict[str, Callable[[float], Tensor]]:
    """Each takes a strength in [0, 1], and at 0 returns the image."""
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(image.shape, generator=generator)
    chance, salt = torch.rand(2, 1, *image.shape[1:], generator=generator)
    blocks = torch.nn.functional.interpolate(torch.nn.functional.avg_pool2d(image[None], 8), image.shape[1:])[0]
    dither = torch.rand(image.shape, generator=generator) / 255 - 0.5 / 255  # Lets a shift move by less than a level.
    return {
        "brighter": lambda strength: image + strength + dither,
        "more contrast": lambda strength: (image - image.mean()) * (1 + 8 * strength) + image.mean(),
        "noise": lambda strength: image + strength * noise,
        "salt and pepper": lambda strength: torch.where(chance < strength, salt.round(), image),
        "blur": lambda strength: kornia.filters.gaussian_blur2d(image[None], 31, (0.1 + 8 * strength,) * 2)[0],
        "blocks": lambda strength: torch.lerp(image, blocks, strength),
    }


def equally_scored(image: Tensor, metric: str, target: float) -> dict[str, Tensor]:
    """Each distortion of `image` (3, H, W) whose RGB `metric` can reach `target`, at the strength where it does."""
    found = {}
    for name, distort in _distortions(image).items():

        def excess(strength: float, distort: Callable[[float], Tensor] = distort) -> float:
            return min(score(distort(strength), image, 1, "rgb", [metric])[metric], 100) - target

        if excess(1) < 0:
            found[name] = quantize(distort(brentq(excess, 0, 1, xtol=1e-6)))
    return found
