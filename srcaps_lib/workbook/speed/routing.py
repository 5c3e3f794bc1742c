"""Routing on the votes' dot products. It reads the votes twice, where the definition does so in every iteration."""

import copy
from typing import Any

import torch
from torch import Tensor

from srcaps_lib.models.capsules import CapsuleConv, squash_factor
from srcaps_lib.workbook.networks.probing import noise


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
        factor = squash_factor(squared_length.clamp(min=0), constant)
        if iteration + 1 < iterations:
            logits = logits + factor * with_sum
            coupling = logits.softmax(1)

    capsules = factor.T.contiguous().unsqueeze(-1) * bias
    weights = (coupling * factor).transpose(1, 2).contiguous().unsqueeze(-1)
    for weight, vote in zip(weights.unbind(0), vectors, strict=False):
        capsules = torch.addcmul(capsules, weight, vote)
    return capsules


class ProductRoutedConv(CapsuleConv):
    """At the paper's size it needs half the memory. The compiler does as well with the definition."""

    def route(self, votes: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or self.routing_iterations == 1:
            return super().route(votes)
        return route_by_products(votes, self.bias, self.routing_iterations, self.squash_constant)


@torch.enable_grad()
def routes_as_defined(layer: CapsuleConv) -> bool:
    """Whether both forms give the same capsules and gradients, for votes from the faintest to the strongest."""
    lengths = torch.logspace(-4, 3, 15, dtype=torch.float64)[:, None, None]
    votes = (lengths * noise(0, len(layer.bias), len(lengths), *layer.bias.shape).double()).requires_grad_()
    stand_in: Any = copy.copy(layer)
    stand_in._parameters = {"bias": (0.1 * noise(1, *layer.bias.shape).double()).requires_grad_()}

    def results(capsules: Tensor) -> Tensor:
        pull = noise(2, *capsules.shape).double()
        gradients = torch.autograd.grad(capsules, (votes, stand_in.bias), pull, materialize_grads=True)
        return torch.cat([part.flatten() for part in (capsules, *gradients)])

    by_products = route_by_products(votes, stand_in.bias, layer.routing_iterations, layer.squash_constant)
    return torch.allclose(results(by_products), results(stand_in.route(votes)), rtol=1e-6, atol=1e-9)
