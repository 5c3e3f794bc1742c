"""The losses, and weighted sums of them."""

import copy
import inspect
import math
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from srcaps_lib.base.errors import SettingsError, choose
from srcaps_lib.losses import fixed
from srcaps_lib.losses.adaptive import AdaptiveLoss

__all__ = ["LOSSES", "WeightedSum", "build_loss", "canonical_loss", "loss_terms"]

# An entry is a function (sr, hr), an nn.Module class (given `patch_size` if it asks), or a sum of other entries.
LOSSES: dict[str, Callable[..., Any] | str] = {
    "l1": fixed.l1,
    "l2": fixed.l2,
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
        for part, factor in (loss_terms(entry) if isinstance(entry, str) else {name: 1.0}).items():
            weights[part] = weights.get(part, 0) + weight * factor
    return dict(sorted(weights.items()))


class WeightedSum(nn.Module):
    """Output and target (N, 3, H, W) to a scalar, computed in at least float32."""

    def __init__(self, weights: dict[str, float], patch_size: int) -> None:
        super().__init__()
        self.parts = [(name, weight, _instantiate(LOSSES[name], patch_size)) for name, weight in weights.items()]
        self.learned = nn.ModuleDict({name: part for name, _, part in self.parts if isinstance(part, nn.Module)})

    def terms(self, sr: Tensor, hr: Tensor) -> dict[str, Tensor]:
        """Each weighted term by name. They add up to the loss."""
        dtype = torch.promote_types(sr.dtype, torch.float32)
        terms: dict[str, Tensor] = {}
        with torch.autocast(sr.device.type, enabled=False):
            for name, weight, part in self.parts:
                value = part(sr.to(dtype), hr.to(dtype))
                for key, term in (value if isinstance(value, dict) else {name: value}).items():
                    terms[key] = terms.get(key, 0) + weight * term
        return terms

    def forward(self, sr: Tensor, hr: Tensor) -> Tensor:
        return torch.stack(list(self.terms(sr, hr).values())).sum()

    def learned_values(self) -> dict[str, float]:
        """Summaries of the loss's own parameters, for the history."""
        reporters = (getattr(part, "learned_values", dict) for part in self.learned.values())
        return {name: value.item() for report in reporters for name, value in report().items()}


def _instantiate(entry: Any, patch_size: int) -> Callable[[Tensor, Tensor], Any]:
    if not isinstance(entry, type):
        # A shared module would carry what it learned in one run into the next.
        return copy.deepcopy(entry) if isinstance(entry, nn.Module) else entry
    return entry(patch_size=patch_size) if "patch_size" in inspect.signature(entry).parameters else entry()


def build_loss(expression: str, patch_size: int = 128) -> WeightedSum:
    """A loss from its name, or from a weighted sum such as "l1+0.1*three_ssim"."""
    return WeightedSum(loss_terms(expression), patch_size)
