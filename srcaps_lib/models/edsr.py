"""EDSR-baseline (Lim et al. 2017)."""

from torch import nn

from srcaps_lib.models.layers import COLOURS, Conv, MeanShift, Residual
from srcaps_lib.models.network import Network
from srcaps_lib.models.upnet import SkipTail


class EDSR(Network):
    """Residual blocks of two convolutions, on the image less DIV2K's mean."""

    sizes = {"tiny": {"features": 8, "blocks": 3}, "small": {"features": 32, "blocks": 7}}

    def __init__(
        self,
        scale: int,
        features: int = 64,
        blocks: int = 16,
        residual_scale: float = 1.0,
        input_mean: tuple[float, ...] = (),
    ) -> None:
        super().__init__(scale, reach=2 * blocks + 4)
        self.before_head = MeanShift(-1, input_mean)  # Published weights may have learned another.
        self.head = Conv(COLOURS, features)
        self.body = nn.ModuleList(
            Residual(Conv(features, features), nn.ReLU(inplace=True), Conv(features, features), scale=residual_scale)
            for _ in range(blocks)
        )
        self.tail = SkipTail(features, scale, finish=MeanShift(+1))
