"""Layers that are rearranged to compute the same function in fewer passes over memory."""

from functools import reduce
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from srcaps_lib.models.layers import COLOURS, Conv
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


class FoldedUPNet(UPNet):
    def last_step(self, features: Tensor) -> Tensor:
        # Some releases of torch compile a channels-last transposed convolution wrongly.
        return super().last_step(features) if torch.compiler.is_dynamo_compiling() else self._folded(features)

    def _folded(self, features: Tensor) -> Tensor:
        """Convolution, shuffle and `to_rgb` are linear, so they run as one convolution with no wide full-size features.

        It gives each pixel's contribution to a small patch of the output, and the overlapping patches are added.
        Nothing outside the image contributes, just as under zero padding, so borders are exact.
        """
        step, factor = cast(Conv, self.steps[-1]), self.factors[-1]
        with torch.autocast(features.device.type, enabled=False):
            # Every tap of the step, and its bias, makes a small block of features. Pass each through `to_rgb`.
            taps = torch.cat([step.weight.flatten(1), step.get_parameter("bias")[:, None]], dim=1)
            blocks = taps.T.reshape(-1, step.in_channels, factor, factor)
            # Convolution commutes, and with the blocks as the kernel its backward pass is several times as fast.
            folded = functional.conv2d(self.to_rgb.weight, blocks, padding=factor - 1).flip(2, 3)
            folded = folded.movedim(1, -1).flatten(0, 2)
        kernel = folded[:, :-1].reshape(-1, *step.weight.shape[1:])
        patches = functional.conv2d(features, kernel, folded[:, -1], padding=1)
        places = torch.eye(len(kernel), dtype=kernel.dtype, device=kernel.device).view(
            -1, COLOURS, factor + 2, factor + 2
        )
        return functional.conv_transpose2d(patches, places, self.to_rgb.bias, stride=factor, padding=1)
