"""A loss as training uses it: a weighted sum of registered entries."""

from typing import Any

import torch
from torch import Tensor, nn

from srcaps_lib.base.errors import CodeError, unknown
from srcaps_lib.base.own_code import is_built_in, named
from srcaps_lib.base.signatures import BatchFunction, batch_keywords
from srcaps_lib.losses.loss_registry import LOSSES, loss_terms


class WeightedSum(nn.Module):
    """Output and target (N, 3, H, W) to a scalar, computed in at least float32."""

    def __init__(self, expression: str, patch_size: int, keywords: dict[str, dict[str, Any]]) -> None:
        """`keywords` are by the name of the entry that takes them."""
        super().__init__()
        self.weights = loss_terms(expression)
        self.parts = {name: BatchFunction(LOSSES[name], keywords.get(name, {}), patch_size) for name in self.weights}
        self.users_parts = [name for name in self.weights if not is_built_in(LOSSES[name])]
        modules = {name: part.function for name, part in self.parts.items() if isinstance(part.function, nn.Module)}
        self.learned = nn.ModuleDict(modules)
        for layer in self.learned.modules():
            # A teacher or a perceptual network comes in eval mode. Trained, it would learn to see no errors.
            if not layer.training and layer not in modules.values():
                for weights in layer.parameters(recurse=False):
                    weights.requires_grad_(False)

    def terms_of(self, name: str, sr: Tensor, hr: Tensor, lr: Tensor | None, progress: float) -> dict[str, Tensor]:
        """The unweighted terms of one entry."""
        if name in self.users_parts:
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
