"""The sub-pixel upscaler, and the tail that SRCaps, EDSR and RCAN share."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from srcaps_lib.images import bicubic
from srcaps_lib.models.layers import COLOURS, Conv

# Quadratic interpolation at each output position between three input pixels.
_TAPS = {
    2: ((0.15625, 0.9375, -0.09375), (-0.09375, 0.9375, 0.15625)),
    3: ((2 / 9, 8 / 9, -1 / 9), (0, 1, 0), (-1 / 9, 8 / 9, 2 / 9)),
}


def _interpolating_kernels(factor: int) -> Tensor:
    """One of 3x3 for each output position."""
    taps = torch.tensor(_TAPS[factor])
    return torch.einsum("ay,bx->abyx", taps, taps).flatten(0, 1)


class UPNet(nn.Module):
    """Features (N, F, H, W) to an image (N, 3, sH, sW) by convolutions and pixel shuffles, with no activation."""

    def __init__(self, features: int, scale: int) -> None:
        super().__init__()
        self.scale = scale
        self.factors = (2, 2) if scale == 4 else (scale,)
        self.steps = nn.ModuleList(Conv(features, factor**2 * features) for factor in self.factors)
        self.to_rgb = Conv(features, COLOURS)
        self.interpolation_skip = False

    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        if len(self.steps) == 2:
            features = functional.pixel_shuffle(self.steps[0](features), 2)
            if self.interpolation_skip:
                # Between the two x2 steps, the interpolated colours join the first three feature channels.
                colours = bicubic(image, 2).to(features.dtype)
                features = features + functional.pad(colours, (0, 0, 0, 0, 0, features.shape[1] - COLOURS))
        output = self.last_step(features)
        return output + bicubic(image, self.scale) if self.interpolation_skip else output

    def last_step(self, features: Tensor) -> Tensor:
        return self.to_rgb(functional.pixel_shuffle(self.steps[-1](features), self.factors[-1]))

    def start_as_interpolator(self) -> None:
        self.to_rgb.clear()
        if self.interpolation_skip:  # The image then goes around these layers, so none of them carries it.
            for conv in (*self.steps, self.to_rgb):
                cast(Conv, conv).carriers = 0
            return
        for step, factor in zip(self.steps, self.factors, strict=True):
            cast(Conv, step).carry(_interpolating_kernels(factor))
        self.to_rgb.carry()

    @torch.no_grad()
    def start_second_step_as_interpolator(self) -> None:
        """Of every feature. With all else trained for x2, the result is then about that one, interpolated."""
        step, kernels = cast(Conv, self.steps[1]).clear(), _interpolating_kernels(2)
        for feature in range(step.in_channels):
            step.weight[feature * len(kernels) : (feature + 1) * len(kernels), feature] = kernels


class SkipTail(nn.Module):
    """UPNet(conv(last block) + head), then `finish`."""

    def __init__(self, features: int, scale: int, finish: nn.Module | None = None) -> None:
        super().__init__()
        self.conv = Conv(features, features)
        self.upnet = UPNet(features, scale)
        self.finish = finish or nn.Identity()

    def forward(self, blocks: list[Tensor], head: Tensor, image: Tensor) -> Tensor:
        output = self.upnet(self.conv(blocks[-1]) + head, image)
        # With the interpolation skip the network predicts a difference, to which no mean belongs.
        return output if self.upnet.interpolation_skip else self.finish(output)

    def start_as_interpolator(self) -> None:
        self.conv.clear(COLOURS).carriers = COLOURS
        self.upnet.start_as_interpolator()
