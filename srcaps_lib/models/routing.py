"""Routing by agreement (Sabour et al. 2017). Votes are (inputs, pixels, outputs, atoms); the bias is (outputs, atoms).

Two forms give the same result. The compiler fuses the direct one into a few passes over the votes. Without it every
operation is a pass, and at the paper's size the direct form takes twice the memory. So the second form reads the votes
twice, and iterates on their dot products.
"""

import torch
from torch import Tensor

_TINY = 1e-12  # Keeps the gradient of the length finite at s = 0.


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(-1, keepdim=True)


def _squash_factor(squared_length: Tensor, constant: float) -> Tensor:
    return squared_length / ((constant + squared_length) * torch.sqrt(squared_length + _TINY))


def squash(vectors: Tensor, constant: float = 1.0) -> Tensor:
    """Shrink each vector along the last axis to a length in [0, 1)."""
    return vectors * _squash_factor(_dot(vectors, vectors), constant)


def route(votes: Tensor, bias: Tensor, iterations: int, constant: float) -> Tensor:
    """The output capsules (pixels, outputs, atoms), computed in the bias's precision."""
    if torch.compiler.is_compiling():
        return route_directly(votes.to(bias.dtype), bias, iterations, constant)[0].to(votes.dtype)
    return route_by_products(votes.to(bias.dtype), bias, iterations, constant).to(votes.dtype)


def route_directly(votes: Tensor, bias: Tensor, iterations: int, constant: float) -> tuple[Tensor, list[Tensor]]:
    """The output capsules, and the coupling (inputs, pixels, outputs, 1) of each iteration after the uniform first."""
    inputs = votes.unbind(0)  # Sums over a list compile to faster loops than sums over so short an axis.
    capsules = squash(sum(inputs) / len(bias) + bias, constant)
    logits, couplings = [votes.new_zeros(())] * len(inputs), []
    for _ in range(iterations - 1):
        logits = [logit + _dot(vote, capsules) for logit, vote in zip(logits, inputs, strict=True)]
        shares = [logit.softmax(1) for logit in logits]
        capsules = squash(sum(share * vote for share, vote in zip(shares, inputs, strict=True)) + bias, constant)
        couplings.append(torch.stack(shares))
    return capsules, couplings


def route_by_products(votes: Tensor, bias: Tensor, iterations: int, constant: float) -> Tensor:
    """Each sum is a mix of the votes and the bias, so its length and agreements follow from their dot products."""
    inputs, _, outputs, _ = votes.shape
    vectors = [*votes.unbind(0), bias]
    products = {(i, k): (vectors[i] * vectors[k]).sum(-1) for i in range(inputs) for k in range(i, inputs + 1)}
    table = torch.stack([products[min(i, k), max(i, k)] for i in range(inputs) for k in range(inputs + 1)])
    # Pixels go last, so that the small arithmetic runs along the long axis. A transposed view would pass its layout on
    # to the votes' gradients, which makes them several times as slow.
    table = torch.stack(table.unbind(2), dim=1)
    among_votes, with_bias = table.unflatten(0, (inputs, inputs + 1)).split(inputs, dim=1)
    with_bias, bias_squared = with_bias[:, 0], bias.square().sum(-1, keepdim=True)

    logits, coupling = votes.new_zeros(()), torch.full_like(with_bias, 1 / outputs)
    for iteration in range(iterations):
        with_sum = (among_votes * coupling).sum(1) + with_bias
        squared_length = (coupling * (with_sum + with_bias)).sum(0) + bias_squared
        factor = _squash_factor(squared_length.clamp(min=0), constant)
        if iteration + 1 < iterations:
            logits = logits + factor * with_sum
            coupling = logits.softmax(1)

    capsules = factor.T.contiguous().unsqueeze(-1) * bias
    weights = (coupling * factor).transpose(1, 2).contiguous().unsqueeze(-1)
    for weight, vote in zip(weights.unbind(0), vectors, strict=False):
        capsules = torch.addcmul(capsules, weight, vote)
    return capsules
