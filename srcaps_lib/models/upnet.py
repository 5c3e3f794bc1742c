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
_REACH = 2  # Input pixels that one output pixel sees on each side, at every scale.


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
        if self.interpolation_skip:
            return self._unfolded(features, image) + bicubic(image, self.scale)
        return self._folded(features) if self._folding_pays(features) else self._unfolded(features)

    def _unfolded(self, features: Tensor, image: Tensor | None = None) -> Tensor:
        for index, (step, factor) in enumerate(zip(self.steps, self.factors, strict=True)):
            if image is not None and index == 1:
                # Between the two x2 steps, the interpolated colours join the first three feature channels.
                colours = bicubic(image, 2).to(features.dtype)
                features = features + functional.pad(colours, (0, 0, 0, 0, 0, features.shape[1] - COLOURS))
            features = functional.pixel_shuffle(step(features), factor)
        return self.to_rgb(features)

    def _folding_pays(self, features: Tensor) -> bool:
        if torch.is_grad_enabled() or torch.compiler.is_compiling():
            return False
        return min(features.shape[2:]) >= 48

    def _folded(self, features: Tensor) -> Tensor:
        """The same map as one 5x5 convolution. Only the outermost input pixels feel the inner layers' padding."""
        with torch.autocast(features.device.type, enabled=False):
            features = features.to(self.to_rgb.weight.dtype)
            output = functional.pixel_shuffle(functional.conv2d(features, *self.fold(), padding=_REACH), self.scale)
            for axis in (2, 3):
                for strip_start, rim_start in ((0, 0), (-_REACH - 1, -self.scale)):
                    exact = self._unfolded(features.narrow(axis, strip_start, _REACH + 1))
                    output.narrow(axis, rim_start, self.scale).copy_(exact.narrow(axis, rim_start, self.scale))
        return output

    def fold(self) -> tuple[Tensor, Tensor]:
        """Pull each of the 3 s s outputs of one input pixel back through the layers, to a kernel and a bias."""
        outputs, size = COLOURS * self.scale**2, 2 * _REACH + 1
        one_hot = torch.eye(outputs).to(self.to_rgb.weight).view(outputs, outputs, 1, 1)
        kernel = functional.pad(one_hot, (_REACH,) * 4).view(outputs, outputs, size, size)
        bias = kernel.new_zeros(outputs)
        kernel = functional.pixel_shuffle(kernel, self.scale)
        for conv, factor in reversed([*zip(self.steps, self.factors, strict=True), (self.to_rgb, 1)]):
            kernel = functional.pixel_unshuffle(kernel, factor)
            bias = bias + kernel.sum((2, 3)) @ conv.get_parameter("bias")
            kernel = functional.conv_transpose2d(kernel, conv.get_parameter("weight"), padding=1)
        return kernel, bias

    def start_as_interpolator(self) -> None:
        self.to_rgb.clear()
        if self.interpolation_skip:
            return
        for step, factor in zip(self.steps, self.factors, strict=True):
            taps = torch.tensor(_TAPS[factor])
            cast(Conv, step).carry(torch.einsum("ay,bx->abyx", taps, taps).flatten(0, 1))
        self.to_rgb.carry()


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
