"""Faster ways to compute a network's `forward`.

Each is used only where two things hold. The layers that it rearranges are ours and untouched, since an edit may act
only on some inputs. And the whole network has been seen to give the same output with it.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from srcaps_lib.base.hardware import gpu_convolutions
from srcaps_lib.base.randomness import seeded
from srcaps_lib.models.capsules import CapsuleBlock, CapsuleConv
from srcaps_lib.models.fused_layers import EvenBlock, OneStepUPNet
from srcaps_lib.models.layers import Conv, is_made_of
from srcaps_lib.models.probing import device_of, harsh_picture, is_same_output, noise, shaken
from srcaps_lib.models.upnet import UPNet

Shortcut = Callable[[nn.Module], None]  # Edits a network in place.
_TRIAL_SIZE = 11, 16


def _is_plain_upnet(part: nn.Module) -> bool:
    return isinstance(part, UPNet) and is_made_of(part, UPNet, nn.ModuleList, Conv) and not part.to_rgb.partial


def _is_even_block(part: nn.Module) -> bool:
    if not (isinstance(part, CapsuleBlock) and is_made_of(part, CapsuleBlock, nn.ModuleList, CapsuleConv, Conv)):
        return False
    return all(layer.routing_iterations == 1 for layer in part.layers)


def fold_last_steps(network: nn.Module) -> None:
    for part in network.modules():
        if _is_plain_upnet(part):
            part.folds = True  # type: ignore[assignment]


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


def _agrees(make_trial: Callable[[], Tensor], expected: Tensor) -> bool:
    try:
        return is_same_output(make_trial(), expected)
    except Exception:  # The user's code may rely on just what a shortcut changes, and fail in any way.
        return False


@torch.no_grad()
def for_inference(network: nn.Module) -> nn.Module:
    """A faster copy of a network in eval mode, or the network itself if the copy would compute something else."""
    image = harsh_picture(*_TRIAL_SIZE).to(next(network.parameters()))
    fast = network

    def try_copy() -> Tensor:
        nonlocal fast
        fast = copy.deepcopy(network)
        for shortcut in (fold_last_steps, _fuse_layers, put_channels_last):
            shortcut(fast)
        return _output(fast, image)

    try:
        expected = _output(network, image)
    except RuntimeError:  # It needs a larger picture.
        return network
    return fast if _agrees(try_copy, expected) else network


def _folds_exactly(upnet: UPNet) -> bool:
    like = upnet.to_rgb.weight
    features, image = noise(0, 1, upnet.to_rgb.in_channels, 4, 5).to(like), harsh_picture(4, 5).to(like)
    expected = upnet(features, image)
    upnet.folds = True
    try:
        return _agrees(lambda: upnet(features, image), expected)
    finally:
        upnet.folds = False


@contextmanager
def last_steps_folded(network: nn.Module) -> Iterator[None]:
    """For a picture too small to repay a copy. Only the upscaler changes, so only it is tried."""
    upnets = [part for part in network.modules() if isinstance(part, UPNet) and _is_plain_upnet(part)]
    folded = [upnet for upnet in upnets if not upnet.folds and _folds_exactly(upnet)]
    try:
        for upnet in folded:
            upnet.folds = True
        yield
    finally:
        for upnet in folded:
            upnet.folds = False


def safe_for_training(build: Callable[[], nn.Module], lr: Tensor) -> list[Shortcut]:
    """The shortcuts that leave this network's output as it is. `build` makes copies to try them on."""

    def output_with(shortcuts: list[Shortcut]) -> Tensor:
        with seeded():
            network = build()
        with shaken(network):
            for shortcut in shortcuts:
                shortcut(network)
            layout = torch.channels_last if put_channels_last in shortcuts else torch.contiguous_format
            return _output(network, lr.to(device_of(network), memory_format=layout)).detach()

    expected = output_with([])
    choices: list[list[Shortcut]] = [[fold_last_steps, put_channels_last], [put_channels_last], [fold_last_steps]]
    for shortcuts in choices:
        if _agrees(lambda: output_with(shortcuts), expected):  # noqa: B023
            return shortcuts
    return []
