"""Functions that change each training batch, after its patches were cut, flipped and degraded."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from srcaps_lib.entries import BatchFunction, named
from srcaps_lib.errors import CodeError

NO_AUGMENTATION = "none"


def colours(lr: Tensor, hr: Tensor) -> tuple[Tensor, Tensor]:
    """Shuffles the three channels, and turns half of the patches into negatives. Downscaling commutes with both."""
    order = torch.rand(3, device=lr.device).argsort()
    is_negative = torch.rand(len(lr), 1, 1, 1, device=lr.device) < 0.5
    lr, hr = lr[:, order], hr[:, order]
    return torch.where(is_negative, 1 - lr, lr), torch.where(is_negative, 1 - hr, hr)


# An entry takes the float LR and HR batches in [0, 1], and returns both.
AUGMENTATIONS: dict[str, Callable[..., Any]] = {"colours": colours}


class Augmentation:
    """An entry with its keywords, whose results are checked."""

    def __init__(self, name: str, keywords: dict[str, Any], patch_size: int) -> None:
        self.name = name
        self.change = BatchFunction(AUGMENTATIONS[name], keywords, patch_size)

    def __call__(self, lr: Tensor, hr: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        scale = hr.shape[3] // lr.shape[3]
        changed = self.change(lr, hr, progress=progress)
        if not _is_pair(changed, scale):
            raise CodeError(
                f"{named('augmentation', self.name, AUGMENTATIONS[self.name])} must return the LR batch and then the "
                f"HR batch, which is {scale} times as high and as wide."
            )
        return changed[0].float(), changed[1].float()


def _is_pair(changed: Any, scale: int) -> bool:
    if not isinstance(changed, tuple | list) or len(changed) != 2:
        return False
    if not all(isinstance(batch, Tensor) and batch.ndim == 4 for batch in changed):
        return False
    count, colours, height, width = changed[0].shape
    return changed[1].shape == (count, colours, scale * height, scale * width)
