"""Faster ways to compute a network's `forward`.

Each is used only where two things hold. The layers that it rearranges are ours and untouched, since an edit may act
only on some inputs. And the whole network has been seen to give the same output with it.
"""

import copy
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.utils import get_total_norm

from srcaps_lib.models.capsules import CapsuleBlock, CapsuleConv
from srcaps_lib.models.layers import Conv, is_made_of
from srcaps_lib.models.network import supervised_outputs
from srcaps_lib.models.upnet import UPNet
from srcaps_lib.workbook.hardware import gpu_convolutions
from srcaps_lib.workbook.networks.probing import harsh_picture, is_same_output, noise, perturbed_weights
from srcaps_lib.workbook.networks.starting_weights import seeded
from srcaps_lib.workbook.speed.fused_layers import EvenBlock, FoldedUPNet, OneStepUPNet
from srcaps_lib.workbook.speed.routing import ProductRoutedConv, routes_as_defined

Shortcut = Callable[[nn.Module], None]  # Edits a network in place.
_PROBE_SIZE = 11, 16
_GRADIENT_ROUNDING = 0.01  # Of its length. A ReLU that tips the other way moves a gradient far more than a value.


def _is_plain_upnet(part: nn.Module) -> bool:
    return (
        isinstance(part, UPNet)
        and is_made_of(part, UPNet, FoldedUPNet, nn.ModuleList, Conv)
        and not part.to_rgb.partial
    )


def _is_even_block(part: nn.Module) -> bool:
    if not (isinstance(part, CapsuleBlock) and is_made_of(part, CapsuleBlock, nn.ModuleList, CapsuleConv, Conv)):
        return False
    return all(layer.routing_iterations == 1 for layer in part.layers)


def fold_last_steps(network: nn.Module) -> None:
    for part in network.modules():
        if _is_plain_upnet(part):
            part.__class__ = FoldedUPNet


def route_on_products(network: nn.Module) -> None:
    layers = [part for part in network.modules() if type(part) is CapsuleConv and part.routing_iterations > 1]
    is_plain = all("route" not in vars(layer) for layer in layers)
    if layers and is_plain and _agrees(lambda: routes_as_defined(layers[0])):
        for layer in layers:
            layer.__class__ = ProductRoutedConv


def put_channels_last(network: nn.Module) -> None:
    """Convolutions are faster in this layout, but code that calls view() may refuse it."""
    for weights in network.parameters():
        if weights.ndim == 4:
            weights.data = weights.data.to(memory_format=torch.channels_last)


def _fuse_layers(network: nn.Module) -> None:
    """For weights that no longer change."""
    for name, part in list(network.named_modules()):
        if _is_even_block(part):
            network.set_submodule(name, EvenBlock(part))
        elif _is_plain_upnet(part) and not part.interpolation_skip:
            network.set_submodule(name, OneStepUPNet(part))  # type: ignore[arg-type]


def _output(network: nn.Module, image: Tensor) -> Tensor:
    with seeded(), torch.autocast(image.device.type, enabled=False), gpu_convolutions(tuned=False):
        return network(image.clone())


def _agrees(compare: Callable[[], bool]) -> bool:
    try:
        return compare()
    except torch.AcceleratorError:
        raise
    except Exception:  # Edited code may rely on just what a shortcut changes, and fail in any way.
        return False


@torch.no_grad()
def for_inference(network: nn.Module) -> nn.Module:
    """A faster copy of a network in eval mode, or the network itself if the copy would compute something else."""
    image = harsh_picture(*_PROBE_SIZE).to(next(network.parameters()))
    fast = network

    def try_copy() -> Tensor:
        nonlocal fast
        fast = copy.deepcopy(network)
        for shortcut in (_fuse_layers, fold_last_steps, route_on_products, put_channels_last):
            shortcut(fast)
        return _output(fast, image)

    try:
        expected = _output(network, image)
    except RuntimeError:  # It needs a larger picture.
        return network
    return fast if _agrees(lambda: is_same_output(try_copy(), expected)) else network


def output_and_gradients(network: nn.Module, image: Tensor, precision: torch.dtype = torch.float32) -> list[Tensor]:
    """Of a network in training. The gradients are those of its trained weights, under a fixed pull on its output."""
    with seeded(), torch.autocast(image.device.type, precision, enabled=precision != torch.float32):
        outputs = supervised_outputs(network, image.clone())
    output = torch.stack([weight * each.float() for weight, each in outputs]).sum(0)
    trained = [weights for weights in network.parameters() if weights.requires_grad]
    pull = noise(4, *output.shape).to(output) / output.numel() ** 0.5
    return [output.detach(), *torch.autograd.grad(output, trained, pull, materialize_grads=True)]


def safe_for_training(build: Callable[[], nn.Module], lr: Tensor, candidates: list[Shortcut]) -> list[Shortcut]:
    """Those that leave this network's output and gradients as they are. `build` makes copies to try them on."""

    def results_with(shortcuts: list[Shortcut]) -> list[Tensor]:
        with seeded():
            network = build()
        with perturbed_weights(network):
            for shortcut in shortcuts:
                shortcut(network)
            return output_and_gradients(network, lr)

    def are_safe(shortcuts: list[Shortcut]) -> bool:
        output, *gradients = results_with(shortcuts)
        error = get_total_norm([found - right for found, right in zip(gradients, expected[1:], strict=True)])
        return is_same_output(output, expected[0]) and bool(error <= _GRADIENT_ROUNDING * get_total_norm(expected[1:]))

    expected = results_with([])
    if _agrees(partial(are_safe, candidates)):
        return candidates
    safe: list[Shortcut] = []
    for shortcut in candidates:
        if _agrees(partial(are_safe, [*safe, shortcut])):
            safe.append(shortcut)
    return safe
