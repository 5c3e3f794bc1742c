"""Routing, convolutional capsules (LaLonde and Bagci's SegCaps), and the residual dense block built from them."""

import math

import torch
from torch import Tensor, nn

from srcaps_lib.models.layers import Conv, is_made_of

_TINY = 1e-12  # Keeps the gradient of a length finite at zero.


def squash_factor(squared_length: Tensor, constant: float) -> Tensor:
    return squared_length / ((constant + squared_length) * torch.sqrt(squared_length + _TINY))


def squash(vectors: Tensor, constant: float = 1.0) -> Tensor:
    """Shrinks each vector along the last axis to a length in [0, 1)."""
    return vectors * squash_factor((vectors * vectors).sum(-1, keepdim=True), constant)


def route(votes: Tensor, bias: Tensor, iterations: int, constant: float) -> tuple[Tensor, Tensor]:
    """Routing by agreement (Sabour et al. 2017), of votes (inputs, pixels, outputs, atoms).

    Returns the output capsules (pixels, outputs, atoms), and the last couplings (inputs, pixels, outputs, 1).
    """
    logits = torch.zeros_like(votes[..., :1])
    for iteration in range(iterations):
        couplings = logits.softmax(2)  # Each input shares itself among the outputs.
        capsules = squash(sum((couplings * votes).unbind(0)) + bias, constant)
        if iteration + 1 < iterations:
            logits = logits + (votes * capsules).sum(-1, keepdim=True)
    return capsules, couplings


class CapsuleConv(nn.Module):
    """Capsules (N, H, W, inputs, F) to (N, H, W, outputs, F). One 3x3 kernel casts the votes of every input."""

    def __init__(self, atoms: int, outputs: int, routing_iterations: int, squash_constant: float) -> None:
        super().__init__()
        self.conv = Conv(atoms, outputs * atoms, bias=False)
        self.bias = nn.Parameter(torch.zeros(outputs, atoms))
        self.routing_iterations = routing_iterations
        self.squash_constant = squash_constant

    def votes(self, capsules: Tensor) -> Tensor:
        """(inputs, pixels, outputs, F). With atoms last, the convolution's output is this layout already."""
        images = capsules.movedim(3, 0).flatten(0, 1).permute(0, 3, 1, 2)
        return self.conv(images).permute(0, 2, 3, 1).reshape(capsules.shape[3], -1, *self.bias.shape)

    def route(self, votes: Tensor) -> Tensor:
        return route(votes, self.bias, self.routing_iterations, self.squash_constant)[0]

    def forward(self, capsules: Tensor) -> Tensor:
        if self.routing_iterations == 1 and is_made_of(self.conv, Conv) and self.conv.bias is None:
            # The coupling is uniform and the votes are linear, so the sum over inputs can come first.
            capsules = capsules.sum(3, keepdim=True)
        votes = self.votes(capsules)
        routed = self.route(votes.to(self.bias.dtype)).to(votes.dtype)  # In float32, also when the votes are in bf16.
        return routed.reshape(*capsules.shape[:3], *self.bias.shape)


class CapsuleBlock(nn.Module):
    """The paper's RDCB with its skip connection: (N, F, H, W) to the same shape."""

    def __init__(self, layers: list[CapsuleConv], residual_scale: float) -> None:
        super().__init__()
        capsules, features = layers[0].bias.shape
        self.layers = nn.ModuleList(layers)
        self.fuse = Conv(len(layers) * capsules * features, features, 1)
        self.residual_scale = residual_scale

    def forward(self, features: Tensor) -> Tensor:
        capsules = features.permute(0, 2, 3, 1).unsqueeze(3)
        results = []
        for layer in self.layers:
            capsules = capsules + layer(capsules).relu()
            results.append(capsules.flatten(3))
        fused = self.fuse(torch.cat(results, dim=3).permute(0, 3, 1, 2))
        return torch.add(features, fused, alpha=self.residual_scale)


class ConvBlock(nn.Module):
    """The same block with plain convolutions, as wide as brings it closest to the capsule block's parameter count."""

    def __init__(self, features: int, layers: int, capsules: int, residual_scale: float) -> None:
        super().__init__()
        target = layers * capsules * features * (10 * features + 1)

        def excess(width: int) -> int:
            return abs(width * (9 * features + 9 * (layers - 1) * width + layers * (features + 1)) - target)

        self.width = min(range(features, 2 * capsules * features), key=excess)
        self.layers = nn.ModuleList(Conv(self.width if index else features, self.width) for index in range(layers))
        self.fuse = Conv(layers * self.width, features, 1)
        self.residual_scale = residual_scale

    def forward(self, features: Tensor) -> Tensor:
        # The first skip repeats the input across the wider layer, as the capsule block's does.
        repeats = math.ceil(self.width / features.shape[1])
        skip = torch.cat([features] * repeats, dim=1)[:, : self.width]
        results, current = [], features
        for layer in self.layers:
            current = skip = skip + layer(current).relu()
            results.append(current)
        return torch.add(features, self.fuse(torch.cat(results, dim=1)), alpha=self.residual_scale)
