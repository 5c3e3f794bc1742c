"""The losses by name, and weighted sums of them, from the text that is typed to the module that training calls."""

import math
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from srcaps_lib.entries import BatchFunction, batch_keywords, named
from srcaps_lib.errors import CodeError, SettingsError, choose, unknown
from srcaps_lib.losses import fixed
from srcaps_lib.losses.adaptive import AdaptiveLoss

# An entry is a function (sr, hr), an nn.Module class or instance, or a sum of other entries.
LOSSES: dict[str, Callable[..., Any] | str] = {
    "l1": fixed.l1,
    "l2": fixed.l2,
    "charbonnier": fixed.charbonnier,
    "fft": fixed.fft,
    "fft_unnormalised": fixed.fft_unnormalised,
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


class WeightedSum(nn.Module):
    """Output and target (N, 3, H, W) to a scalar, computed in at least float32."""

    def __init__(self, expression: str, patch_size: int, keywords: dict[str, dict[str, Any]]) -> None:
        """`keywords` are by the name of the entry that takes them."""
        super().__init__()
        self.weights = loss_terms(expression)
        self.parts = {name: BatchFunction(LOSSES[name], keywords.get(name, {}), patch_size) for name in self.weights}
        modules = {name: part.function for name, part in self.parts.items() if isinstance(part.function, nn.Module)}
        self.learned = nn.ModuleDict(modules)
        for layer in self.learned.modules():
            # A teacher or a perceptual network comes in eval mode. Trained, it would learn to see no errors.
            if not layer.training and layer not in modules.values():
                for weights in layer.parameters(recurse=False):
                    weights.requires_grad_(False)

    def terms_of(self, name: str, sr: Tensor, hr: Tensor, lr: Tensor | None, progress: float) -> dict[str, Tensor]:
        """The unweighted terms of one entry."""
        # Copies in the usual layout, so that it can call view() on them, or change them in place.
        sr, hr = _plain_copy(sr), _plain_copy(hr)
        lr = None if lr is None else _plain_copy(lr)
        value = self.parts[name](sr, hr, lr=lr, progress=progress)
        terms = value if isinstance(value, dict) else {name: value}
        return {key: _one_number(name, term, sr) for key, term in terms.items()}

    def terms(self, sr: Tensor, hr: Tensor, lr: Tensor | None = None, progress: float = 0.0) -> dict[str, Tensor]:
        """Each weighted term by name. They add up to the loss."""
        dtype = torch.promote_types(sr.dtype, torch.float32)
        terms: dict[str, Tensor] = {}
        with torch.autocast(sr.device.type, enabled=False):
            for name, weight in self.weights.items():
                for key, term in self.terms_of(name, sr.to(dtype), hr.to(dtype), lr, progress).items():
                    terms[key] = terms.get(key, 0) + weight * term
        return terms

    def forward(self, sr: Tensor, hr: Tensor, lr: Tensor | None = None, progress: float = 0.0) -> Tensor:
        return torch.stack(list(self.terms(sr, hr, lr, progress).values())).sum()

    def learned_values(self) -> dict[str, float]:
        """Summaries of the loss's own parameters, for the history."""
        values: dict[str, Tensor] = {}
        for part in self.learned.values():
            if hasattr(part, "learned_values"):
                values |= part.learned_values()  # type: ignore[operator]
        return {name: value.item() for name, value in values.items()}


def _plain_copy(batch: Tensor) -> Tensor:
    return batch.clone(memory_format=torch.contiguous_format)


def _one_number(name: str, term: Any, like: Tensor) -> Tensor:
    if isinstance(term, int | float):  # As for a term that has not begun yet.
        return like.new_full((), term)
    if isinstance(term, Tensor) and term.numel() == 1:
        return term.reshape(())
    if isinstance(term, Tensor):
        instead = f"a tensor of shape {tuple(term.shape)}. Take its .mean()"
    else:
        instead = f"{type(term).__name__}. Several terms go in a dict"
    raise CodeError(f"{named('loss', name, LOSSES[name])} must return one number, but returned {instead}.")


def build_loss(expression: str, patch_size: int = 128, **keywords: Any) -> WeightedSum:
    """A loss from its name, or from a weighted sum such as "l1+0.1*three_ssim". Each term takes its `keywords`."""
    known = [keyword for name in loss_terms(expression) for keyword in batch_keywords(LOSSES[name])]
    for keyword in keywords:
        if keyword not in known:
            raise unknown(f"keyword of {expression}:", keyword, known)
    return WeightedSum(expression, patch_size, dict.fromkeys(loss_terms(expression), keywords))
