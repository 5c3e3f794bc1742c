"""SRCNN (Dong et al. 2014), on RGB and padded."""

from torch import Tensor, nn

from srcaps_lib.models.layers import COLOURS, Bicubic, Conv
from srcaps_lib.models.network import Network


class Reconstruction(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.conv = Conv(features, COLOURS, 5)

    def forward(self, blocks: list[Tensor], head: Tensor, image: Tensor) -> Tensor:
        return self.conv(blocks[-1])

    def start_as_interpolator(self) -> None:
        self.conv.carry()


class SRCNN(Network):
    """Bicubic interpolation, then 9x9, 1x1 and 5x5 convolutions."""

    sizes = {"tiny": {"features": 16}}

    def __init__(self, scale: int, features: int = 64) -> None:
        super().__init__(scale, reach=Bicubic.reach + 3)
        hidden = max(features // 2, COLOURS)
        self.before_head = Bicubic(scale)
        self.head = Conv(COLOURS, features, 9)
        self.after_head = nn.ReLU()
        self.body = nn.ModuleList([nn.Sequential(Conv(features, hidden, 1), nn.ReLU())])
        self.tail = Reconstruction(hidden)

    def start_as_interpolator(self) -> None:
        super().start_as_interpolator()
        self.body.get_submodule("0.0").carry()  # type: ignore[operator]
