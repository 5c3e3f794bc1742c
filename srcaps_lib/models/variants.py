"""The paper's six changes to the network, and three of ours. Each edits a built network in place.

Whatever a variant adds starts at zero or as a copy, so that the arm begins where its control does.
"""

import copy
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor, nn

from srcaps_lib.errors import SettingsError
from srcaps_lib.images.filters import luminance, region_masks, sobel_edges
from srcaps_lib.models.capsules import CapsuleBlock, CapsuleConv, ConvBlock
from srcaps_lib.models.layers import DIV2K_MEAN, Conv
from srcaps_lib.models.network import SUPERVISION_WEIGHTS, Network
from srcaps_lib.models.upnet import UPNet

Part = TypeVar("Part", bound=nn.Module)


def _check_is_network(network: nn.Module) -> None:
    if not isinstance(network, Network):
        raise SettingsError("it is not built on srcaps_lib.models.network.Network")


def _parts(network: Network, kind: type[Part], description: str) -> list[Part]:
    _check_is_network(network)
    parts = [module for module in network.modules() if isinstance(module, kind)]
    if not parts:
        raise SettingsError(f"it has no {description}")
    return parts


def _add_input(network: Network, make_map: Callable[[Tensor], Tensor], channels: int) -> None:
    _check_is_network(network)
    network.input_maps.append(make_map)
    conv = Conv(channels, network.head.out_channels, network.head.kernel_size[0], bias=False)
    network.map_convs.append(conv.clear())


def luminance_edges(image: Tensor) -> Tensor:
    return sobel_edges(luminance(image))


def no_capsules(network: Network) -> None:
    for index, block in enumerate(_parts(network, CapsuleBlock, "capsules")):
        features, layers = block.fuse.out_channels, len(block.layers)
        capsules = block.fuse.in_channels // (features * layers)
        network.body[index] = ConvBlock(features, layers, capsules, block.residual_scale)


def uniform_routing(network: Network) -> None:
    for layer in _parts(network, CapsuleConv, "capsules"):
        layer.routing_iterations = 1


def edge_input(network: Network) -> None:
    _add_input(network, luminance_edges, 1)


def region_input(network: Network) -> None:
    _add_input(network, region_masks, 3)


def coordconv(network: Network) -> None:
    _check_is_network(network)
    network.coordinate_convs.extend(Conv(2, network.head.out_channels, 1, bias=False).clear() for _ in network.body)


def interpolation_skip(network: Network) -> None:
    for upnet in _parts(network, UPNet, "stepwise upscaler (it adds an interpolated input already)"):
        upnet.interpolation_skip = True


def partial_conv(network: Network) -> None:
    for conv in _parts(network, Conv, "padded convolutions"):
        conv.partial = conv.kernel_size[0] > 1


def multi_scale(network: Network) -> None:
    _check_is_network(network)
    if len(network.body) < len(SUPERVISION_WEIGHTS):
        raise SettingsError(f"it needs {len(SUPERVISION_WEIGHTS)} blocks and has {len(network.body)}")
    network.extra_tails.extend(copy.deepcopy(network.tail) for _ in SUPERVISION_WEIGHTS[:-1])


def pixel_range(network: nn.Module, brightest: float = 255.0, subtracts_mean: bool = False) -> None:
    """For a network that was written for pixels up to 255, or for pixels less DIV2K's mean."""
    mean = DIV2K_MEAN if subtracts_mean else (0.0, 0.0, 0.0)

    def shifted(image: Tensor, sign: int) -> Tensor:
        return torch.stack([plane + sign * level for plane, level in zip(image.unbind(1), mean, strict=True)], dim=1)

    network.register_forward_pre_hook(lambda _, inputs: (brightest * shifted(inputs[0], -1), *inputs[1:]))
    network.register_forward_hook(lambda _, inputs, output: shifted(output / brightest, 1))


# Combined variants apply in this order, so that the later ones reach what the earlier ones add.
VARIANTS: dict[str, Callable[..., object]] = {
    "no_capsules": no_capsules,
    "uniform_routing": uniform_routing,
    "edge_input": edge_input,
    "region_input": region_input,
    "coordconv": coordconv,
    "interpolation_skip": interpolation_skip,
    "partial_conv": partial_conv,
    "multi_scale": multi_scale,
    "pixel_range": pixel_range,
}
