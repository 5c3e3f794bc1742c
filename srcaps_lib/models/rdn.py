"""RDN (Zhang et al. 2018)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from srcaps_lib.models.layers import COLOURS, Conv
from srcaps_lib.models.network import Network
from srcaps_lib.models.upnet import SkipTail


class DenseBlock(nn.Module):
    """Each layer sees the block's input and every earlier layer."""

    def __init__(self, features: int, layers: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Conv((index + 1) * features, features) for index in range(layers))
        self.fuse = Conv((layers + 1) * features, features, 1)

    def forward(self, features: Tensor) -> Tensor:
        joined = features
        for layer in self.layers:
            joined = torch.cat([joined, layer(joined).relu_()], dim=1)
        return features + self.fuse(joined)


class FusionTail(nn.Module):
    """Fuses all blocks' outputs before the usual tail."""

    def __init__(self, features: int, blocks: int, scale: int) -> None:
        super().__init__()
        self.channels = blocks * features
        self.fuse = Conv(self.channels, features, 1)
        self.rest = SkipTail(features, scale)

    def forward(self, blocks: list[Tensor], head: Tensor, image: Tensor) -> Tensor:
        joined = torch.cat(blocks, dim=1)
        if missing := self.channels - joined.shape[1]:  # The extra tails of `multi_scale` see only earlier blocks.
            joined = functional.pad(joined, (0, 0, 0, 0, 0, missing))
        return self.rest([self.fuse(joined)], head, image)

    def start_as_interpolator(self) -> None:
        self.rest.start_as_interpolator()


class RDN(Network):
    """Residual dense blocks, with a growth rate equal to `features`."""

    sizes = {"tiny": {"features": 8, "blocks": 3, "layers": 2}, "small": {"features": 24, "blocks": 3, "layers": 4}}
    tail_reads_every_block = True

    def __init__(self, scale: int, features: int = 64, blocks: int = 16, layers: int = 8) -> None:
        super().__init__(scale, reach=blocks * layers + 5)
        self.head = Conv(COLOURS, features)
        self.before_body = Conv(features, features)
        self.body = nn.ModuleList(DenseBlock(features, layers) for _ in range(blocks))
        self.tail = FusionTail(features, blocks, scale)
