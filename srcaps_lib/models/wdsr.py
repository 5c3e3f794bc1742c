"""WDSR-B (Yu et al. 2018)."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

from srcaps_lib.models.layers import COLOURS, Conv, MeanShift, Residual
from srcaps_lib.models.network import Network
from srcaps_lib.models.upnet import UPNet

_EXPANSION = 6
_LOW_RANK = 0.8


def _normed(inputs: int, outputs: int, kernel_size: int = 3) -> Conv:
    return weight_norm(Conv(inputs, outputs, kernel_size))


class ShuffleTail(nn.Module):
    """One convolution of the features and one of the image, added and shuffled."""

    def __init__(self, features: int, scale: int) -> None:
        super().__init__()
        self.scale = scale
        self.conv = _normed(features, COLOURS * scale**2)
        self.skip = _normed(COLOURS, COLOURS * scale**2, 5)
        self.subtract_mean, self.add_mean = MeanShift(-1), MeanShift(+1)

    def forward(self, blocks: list[Tensor], head: Tensor, image: Tensor) -> Tensor:
        stacked = self.conv(blocks[-1]) + self.skip(self.subtract_mean(image))
        return self.add_mean(functional.pixel_shuffle(stacked, self.scale))

    @torch.no_grad()
    def start_as_interpolator(self) -> None:
        interpolator = UPNet(COLOURS, self.scale)
        interpolator.start_as_interpolator()
        # The interpolator's response to one pixel of each colour, mirrored, is its kernel.
        impulses = functional.pad(torch.eye(COLOURS)[:, :, None, None], (2, 2, 2, 2))
        responses = functional.pixel_unshuffle(interpolator(impulses, impulses), self.scale)
        self.skip.clear().weight = responses.transpose(0, 1).flip(2, 3).contiguous()  # type: ignore[assignment]
        self.skip.carriers = self.skip.out_channels
        # Zero the length, not the direction, which weight norm divides by.
        self.conv.clear().get_parameter("parametrizations.weight.original0").zero_()


class WDSR(Network):
    """Blocks that widen before the activation, with weight norm throughout."""

    sizes = {"tiny": {"features": 8, "blocks": 3}, "small": {"features": 32, "blocks": 8}}

    def __init__(self, scale: int, features: int = 128, blocks: int = 16, residual_scale: float = 1.0) -> None:
        super().__init__(scale, reach=blocks + 2)
        wide, narrow = _EXPANSION * features, int(_LOW_RANK * features)
        self.before_head = MeanShift(-1)
        self.head = _normed(COLOURS, features)
        self.body = nn.ModuleList(
            Residual(
                _normed(features, wide, 1),
                nn.ReLU(inplace=True),
                _normed(wide, narrow, 1),
                _normed(narrow, features),
                scale=residual_scale,
            )
            for _ in range(blocks)
        )
        self.tail = ShuffleTail(features, scale)

    def start_as_interpolator(self) -> None:
        self.tail.start_as_interpolator()  # type: ignore[operator]
