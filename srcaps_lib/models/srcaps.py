"""SRCaps (Araújo, Jordão and Pedrini, arXiv 2210.03743)."""

from torch import nn

from srcaps_lib.models.capsules import CapsuleBlock, CapsuleConv
from srcaps_lib.models.layers import COLOURS, Conv
from srcaps_lib.models.network import Network
from srcaps_lib.models.upnet import SkipTail


class SRCaps(Network):
    """h = ReLU(conv(image)); y = blocks(h); output = UPNet(conv(y) + h)."""

    sizes = {
        "tiny": {"features": 8, "blocks": 3, "layers": 2, "capsules": 2},
        "small": {"features": 32, "blocks": 3, "layers": 2, "capsules": 2},
    }

    def __init__(
        self,
        scale: int,
        features: int = 128,
        blocks: int = 7,
        layers: int = 3,
        capsules: int = 4,
        routing_iterations: int = 3,
        squash_constant: float = 1.0,
        residual_scale: float = 1.0,
    ) -> None:
        super().__init__(scale, reach=blocks * layers + 4)
        self.head = Conv(COLOURS, features)
        self.after_head = nn.ReLU()
        self.body = nn.ModuleList(
            CapsuleBlock(
                [CapsuleConv(features, capsules, routing_iterations, squash_constant) for _ in range(layers)],
                residual_scale,
            )
            for _ in range(blocks)
        )
        self.tail = SkipTail(features, scale)
