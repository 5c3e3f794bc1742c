"""Layers with fixed weights, rearranged to compute the same function in fewer passes over memory."""

from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from srcaps_lib.models.upnet import UPNet

_UPNET_REACH = 2


class EvenBlock(nn.Module):
    """A capsule block with one routing iteration. The coupling is a constant, so it goes into the convolutions."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.layers, self.fuse = block.layers, block.fuse
        for layer in self.layers:
            layer.conv.weight /= len(layer.bias)
            layer.conv.bias = nn.Parameter(layer.bias.flatten())
        for weights in self.fuse.parameters():
            weights *= block.residual_scale

    def forward(self, features: Tensor) -> Tensor:
        capsules, changes = features.permute(0, 2, 3, 1).unsqueeze(3), list[Tensor]()
        # Each layer's part is fused as it comes, so that only one layer's capsules exist at a time.
        for layer, part in zip(self.layers, self.fuse.weight.chunk(len(self.layers), dim=1), strict=True):
            total = reduce(torch.add, capsules.unbind(3))  # Several times as fast as sum() over so short an axis.
            votes = layer.conv(total.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).unflatten(3, layer.bias.shape)
            length = torch.linalg.vector_norm(votes, dim=-1, keepdim=True).float()
            factor = (length / (layer.squash_constant + length * length)).to(votes.dtype)
            if capsules.shape != votes.shape:  # Broadcasting over so few atoms is several times as slow.
                capsules = torch.cat([capsules] * len(layer.bias), dim=3)
            capsules = votes.relu_().mul_(factor).add_(capsules)
            bias = None if changes else self.fuse.bias
            changes.append(functional.conv2d(capsules.flatten(3).permute(0, 3, 1, 2), part, bias))
        return reduce(Tensor.add_, [*changes, features])


class OneStepUPNet(nn.Module):
    """The upscaler is linear, so inside the image it is one convolution, whose kernel is its response to impulses."""

    interpolation_skip = False

    def __init__(self, upnet: UPNet) -> None:
        super().__init__()
        self.upnet, features = upnet, upnet.to_rgb.in_channels
        impulses = torch.eye(features + 1, features).to(upnet.to_rgb.weight)  # The last is all zero.
        impulses = functional.pad(impulses[..., None, None], [_UPNET_REACH] * 4)
        with torch.autocast(impulses.device.type, enabled=False):
            responses = functional.pixel_unshuffle(upnet(impulses, None), upnet.scale)
        self.kernel = nn.Parameter((responses[:-1] - responses[-1]).transpose(0, 1).flip(2, 3))
        self.bias = nn.Parameter(responses[-1, :, _UPNET_REACH, _UPNET_REACH].clone())

    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        scale, strip = self.upnet.scale, _UPNET_REACH + 1
        output = functional.conv2d(features, self.kernel, self.bias, padding=_UPNET_REACH)
        output = functional.pixel_shuffle(output, scale)
        # Each step pads with zeros of its own, which changes the outermost input pixel's part.
        for given, kept in (slice(strip), slice(scale)), (slice(-strip, None), slice(-scale, None)):
            output[..., kept, :] = self.upnet(features[..., given, :], image)[..., kept, :]
            output[..., kept] = self.upnet(features[..., given], image)[..., kept]
        return output
