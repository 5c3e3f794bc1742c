"""The losses by name, and sums of them as they are typed."""

import math
import re
from collections.abc import Callable
from typing import Any

from srcaps_lib.base.errors import SettingsError, choose
from srcaps_lib.losses import fixed
from srcaps_lib.losses.adaptive import AdaptiveLoss

# An entry is a function (sr, hr), an nn.Module class or instance, or a sum of other entries.
LOSSES: dict[str, Callable[..., Any] | str] = {
    "l1": fixed.l1,
    "l2": fixed.l2,
    "charbonnier": fixed.charbonnier,
    "fft": fixed.fft,
    "lpips": fixed.PerceptualLoss,
    "adaptive": AdaptiveLoss,
    "ssim": fixed.ssim,
    "ms_ssim": fixed.ms_ssim,
    "sobel": fixed.sobel,
    "diagonal": fixed.diagonal,
    "corner": fixed.corner,
    "sobel_l1": fixed.with_l1(fixed.sobel),
    "diagonal_l1": fixed.with_l1(fixed.diagonal),
    "corner_l1": fixed.with_l1(fixed.corner),
    "three_psnr": fixed.three_psnr,
    "three_ssim": fixed.three_ssim,
    "three_ssim_l1": "three_ssim+l1",
    "three_ssim_adaptive": "three_ssim+adaptive",
    "unsharp_l1": fixed.unsharp_l1,
}

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_TERM = re.compile(rf"\s*(?:({_NUMBER})\s*\*\s*)?([^\W\d][\w-]*)\s*(?:\*\s*({_NUMBER})\s*)?(?:\+(?=.)|$)")


def _parse(expression: str) -> dict[str, float]:
    weights: dict[str, float] = {}
    position = 0
    while position < len(expression) or not weights:
        term = _TERM.match(expression, position)
        weight = float(term[1] or 1) * float(term[3] or 1) if term else 0
        if not term or not 0 < weight < math.inf:
            raise SettingsError(
                f"The loss {expression!r} is not a sum with positive weights, like 'l1+0.1*three_ssim'."
            )
        name = choose("loss", term[2], LOSSES)
        weights[name] = weights.get(name, 0) + weight
        position = term.end()
    return weights


def canonical_loss(expression: str) -> str:
    """One spelling for the ways to type a sum: "L1 + 1e-1*SSIM" is "l1+0.1*ssim"."""
    return "+".join(name if weight == 1 else f"{weight:.15g}*{name}" for name, weight in _parse(expression).items())


def loss_terms(expression: str) -> dict[str, float]:
    """The weight of each function or class in an expression, with named sums written out."""
    weights: dict[str, float] = {}
    for name, weight in _parse(expression).items():
        entry = LOSSES[name]
        parts = loss_terms(entry) if isinstance(entry, str) else {name: 1.0}
        for part, factor in parts.items():
            weights[part] = weights.get(part, 0) + weight * factor
    return dict(sorted(weights.items()))
