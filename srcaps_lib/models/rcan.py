"""RCAN (Zhang et al. 2018)."""

from torch import Tensor, nn

from srcaps_lib.models.layers import COLOURS, Conv, MeanShift, Residual
from srcaps_lib.models.network import Network
from srcaps_lib.models.upnet import SkipTail


class ChannelAttention(nn.Module):
    """Weighs each channel by a gate computed from the means of all channels."""

    def __init__(self, features: int, reduction: int) -> None:
        super().__init__()
        self.reduce = Conv(features, max(features // reduction, 1), 1)
        self.expand = Conv(self.reduce.out_channels, features, 1)

    def forward(self, features: Tensor) -> Tensor:
        return features * self.expand(self.reduce(features.mean((2, 3), keepdim=True)).relu()).sigmoid()


class RCAN(Network):
    """`blocks` residual groups, each of `layers` attention blocks. The published RCAN has `layers=20`."""

    sizes = {
        "tiny": {"features": 8, "blocks": 3, "layers": 1, "reduction": 2},
        "small": {"features": 32, "blocks": 3, "layers": 2, "reduction": 8},
    }

    def __init__(
        self,
        scale: int,
        features: int = 64,
        blocks: int = 10,
        layers: int = 16,
        reduction: int = 16,
        input_mean: tuple[float, ...] = (),
    ) -> None:
        super().__init__(scale, reach=None)

        def attention_block() -> Residual:
            convs = Conv(features, features), nn.ReLU(inplace=True), Conv(features, features)
            return Residual(*convs, ChannelAttention(features, reduction))

        self.before_head = MeanShift(-1, input_mean)  # Published weights may have learned another.
        self.head = Conv(COLOURS, features)
        self.body = nn.ModuleList(
            Residual(*(attention_block() for _ in range(layers)), Conv(features, features)) for _ in range(blocks)
        )
        self.tail = SkipTail(features, scale, finish=MeanShift(+1))
