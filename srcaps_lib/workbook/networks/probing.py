"""Trying a network on fixed inputs without changing it."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from srcaps_lib.errors import CodeError
from srcaps_lib.images.resizing import resize
from srcaps_lib.workbook.own_code.faults import HOW_TO_TAKE_THE_SCALE

PROBE_SIDE = 32  # Networks that work in windows, or at several scales, refuse much less.
_ROUNDING = 1e-4  # Of the output's contrast, which for a picture is a fortieth of a grey level.


def noise(seed: int, *shape: int) -> Tensor:
    """In [-1, 1], from the generator whose numbers NumPy promises never to change."""
    return torch.tensor(np.random.RandomState(seed).uniform(-1, 1, shape), dtype=torch.float32)


def pictures(side: int) -> Tensor:
    """Two, with smooth parts, texture and edges."""
    smooth = resize(noise(0, 2, 3, 5, 5), side, side)
    return (0.5 + 0.2 * smooth + 0.15 * smooth.sign() + 0.05 * smooth * noise(1, 2, 3, side, side)).clamp(0, 1)


def harsh_picture(height: int, width: int) -> Tensor:
    """(1, 3, H, W). It jumps between black and white, which drives features further than a photograph does."""
    return (0.5 + noise(5, 1, 3, height, width)).clamp(0, 1)


def is_same_output(found: Tensor, expected: Tensor) -> bool:
    """Up to rounding."""
    if found.shape != expected.shape:
        return False
    contrast = (expected.max() - expected.min()).clamp(min=0.01)
    return bool((found - expected).abs().max() <= _ROUNDING * contrast)


def device_of(network: nn.Module) -> torch.device:
    return next(network.parameters(), torch.empty(0)).device


def copy_of(network: nn.Module) -> nn.Module:
    """torch refuses to copy a kept tensor that was computed from weights, as weight_norm's and any view are."""
    kept = (value for part in network.modules() for value in vars(part).values() if isinstance(value, Tensor))
    return copy.deepcopy(network, {id(value): value.detach() for value in kept if value.requires_grad})


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Afterwards each part has its own mode again, since a variant may keep one in eval mode while training."""
    modes = {part: part.training for part in network.modules()}
    try:
        network.eval()
        yield
    finally:
        network.train(modes[network])
        for part, was_training in modes.items():
            part.training = was_training


@contextmanager
def weights_restored(module: nn.Module) -> Iterator[None]:
    """Its weights may be shared with the user's own objects, such as a teacher."""
    before = {weights: weights.detach().clone() for weights in module.parameters()}
    try:
        yield
    finally:
        for weights, values in before.items():
            weights.data.copy_(values)


@contextmanager
def perturbed_weights(network: nn.Module) -> Iterator[None]:
    """With every weight moved. The interpolating start hides the trunk, and what variants add starts at zero."""
    with weights_restored(network):
        for index, weights in enumerate(network.parameters()):
            inputs = weights[0].numel() if weights.ndim > 1 else 25
            weights.data.add_(noise(index, *weights.shape).to(weights.device) / (2 * inputs**0.5))
        yield


def summary_of(values: Tensor) -> list[float]:
    """A few numbers that nearly any change to `values` moves, by about the root mean square of that change."""
    flat = values.detach().cpu().double().flatten().nan_to_num(7, 8, 9)
    return (noise(2, 6, len(flat)).double() @ flat / len(flat) ** 0.5).tolist()


def check_output(output: Any, image: Tensor, scale: int, network: str) -> None:
    """`network` is what a message calls it."""
    expected = *image.shape[:2], scale * image.shape[2], scale * image.shape[3]
    if not isinstance(output, Tensor):
        raise CodeError(
            f"{network} must return one batch of images, but returned a {type(output).__name__}. Register a subclass "
            "whose forward returns only the final one."
        )
    if output.shape != expected:
        advice = " If it pads its input, it must crop its output." if output.shape[:2] == expected[:2] else ""
        if advice and output.ndim == 4 and output.shape[3] % image.shape[3] == 0:
            advice += f" Or it was built for another scale. {HOW_TO_TAKE_THE_SCALE}"
        raise CodeError(f"{network} turns {tuple(image.shape)} into {tuple(output.shape)}, not {expected}.{advice}")
