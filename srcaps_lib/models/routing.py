"""Routing by agreement (Sabour et al. 2017)."""

import torch
from torch import Tensor

_TINY = 1e-12  # Keeps the gradient of the length finite at s = 0.


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(-1, keepdim=True)


def _squash_factor(vectors: Tensor, constant: float) -> Tensor:
    squared_length = _dot(vectors, vectors)
    return squared_length / ((constant + squared_length) * torch.sqrt(squared_length + _TINY))


def squash(vectors: Tensor, constant: float = 1.0) -> Tensor:
    """Shrink each vector along the last axis to a length in [0, 1)."""
    return vectors * _squash_factor(vectors, constant)


def route(votes: Tensor, bias: Tensor, iterations: int, constant: float) -> tuple[Tensor, list[list[Tensor]]]:
    """The output capsules (pixels, outputs, atoms), and the couplings of each iteration after the uniform first.

    Votes are (inputs, pixels, outputs, atoms), the bias is (outputs, atoms), and each input has a coupling
    (pixels, outputs, 1). All is computed in the bias's precision.
    """
    # Taken one by one, the inputs need no array as large as all their votes.
    inputs = [vote.to(bias.dtype) for vote in votes.unbind(0)]
    total = bias
    for vote in inputs:
        total = total.add(vote, alpha=1 / len(bias))

    logits, couplings = [bias.new_zeros(())] * len(inputs), []
    for _ in range(iterations - 1):
        factor = _squash_factor(total, constant)  # The output so far is factor * total.
        logits = [logit + factor * _dot(vote, total) for logit, vote in zip(logits, inputs, strict=True)]
        couplings.append([logit.softmax(1) for logit in logits])
        total = bias
        for coupling, vote in zip(couplings[-1], inputs, strict=True):
            total = total.addcmul(coupling, vote)
    return squash(total, constant).to(votes.dtype), couplings
