"""One run on several devices: each takes its share of a batch, and they average their gradients."""

import torch
from torch import distributed

from srcaps_lib.fit import Batch, Terms


def count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if count() > 1 else 0


def own_share(batch: Batch) -> Batch:
    lr, hr = (patches.chunk(count())[rank()] for patches in batch)
    return lr, hr


def _averaged(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """In one message, since each takes long."""
    joined = torch.cat([tensor.flatten() for tensor in tensors])
    distributed.all_reduce(joined)
    parts = (joined / count()).split([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


def mean(terms: Terms) -> Terms:
    return terms if count() == 1 else dict(zip(terms, _averaged(list(terms.values())), strict=True))


def average_gradients(optimizer: torch.optim.Optimizer) -> None:
    if count() == 1:
        return
    trained = [weights for group in optimizer.param_groups for weights in group["params"] if weights.requires_grad]
    for weights in trained:
        if weights.grad is None:  # It was idle here, but may not have been on another device.
            weights.grad = torch.zeros_like(weights)
    for weights, gradient in zip(trained, _averaged([weights.grad for weights in trained]), strict=True):
        weights.grad.copy_(gradient)
