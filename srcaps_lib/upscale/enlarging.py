"""Enlarging one image, by the fastest way that gives the network's own result."""

import warnings
from collections.abc import Callable
from functools import cache, partial
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from srcaps_lib.errors import DataError, SettingsError, choose
from srcaps_lib.images.decoding import turned
from srcaps_lib.models.network import Network
from srcaps_lib.upscale import tiling
from srcaps_lib.workbook.crops import busiest_window
from srcaps_lib.workbook.hardware import DTYPES, best_precision, gpu_convolutions, reusing_memory
from srcaps_lib.workbook.networks.description import describe
from srcaps_lib.workbook.networks.probing import device_of, evaluating
from srcaps_lib.workbook.speed.shortcuts import for_inference

MAX_OUTPUT_PIXELS = 1_000_000_000
_USUAL_MEMORY = 256 * 2**20
_MOST_MEMORY = 3 * 2**30  # For networks whose tiles would be mostly margin, or are only approximate.
# Up to these sides, the checks that come with a shortcut, and with tiles or another precision, would not repay.
_TINY_SIDE, _SMALL_SIDE = 64, 128
_HUGE_PIXELS = 8_000_000  # The result takes gigabytes itself, so memory matters more than the margins' work.
_SAMPLE_SIDE = 48
_ROUNDING_LIMIT = 0.5 / 255  # Root mean square.

Faster = Callable[[nn.Module], nn.Module]


class ApproximateTilingWarning(UserWarning):
    """The network sees the whole image at once, so its tiled result differs from its whole one."""


def faster_once() -> Faster:
    """Makes and tries a network's faster copy only the first time. For a small picture that is a third of the work."""
    return cache(for_inference)


def upscale(
    model: nn.Module,
    image: Tensor,
    tile: int | None = None,
    *,
    factor: int | None = None,
    precision: str = "float32",
    ensemble: bool = False,
    memory: float | None = None,
    may_approximate: bool = True,
    on_progress: Callable[[float], None] | None = None,
    faster: Faster | None = None,
) -> Tensor:
    """RGB (3, H, W) in [0, 1] to (3, sH, sW) in [0, 1] on the CPU, computed on the model's device.

    `tile` is a tile's side in input pixels; by default it is the largest that keeps activations within `memory` bytes.
    A `factor` below the model's scale shrinks its result. `ensemble` averages the results for the eight flips and
    turns. `on_progress` gets the share that is done. Calls with one unchanged model can share a `faster_once()`.
    """
    factor = checked_factor(model, factor)
    if image.ndim != 3 or len(image) != 3 or not image.numel() or not image.is_floating_point():
        raise DataError(f"upscale needs a float RGB image (3, H, W), not {image.dtype} {tuple(image.shape)}.")
    check_output_size(image.shape[1], image.shape[2], factor)
    output = torch.zeros(3, image.shape[1] * factor, image.shape[2] * factor)
    faster = faster or faster_once()
    turns = list(product((False, True), repeat=3)) if ensemble else [(False, False, False)]

    def add(target: NDArray[np.float32], rows: slice, columns: slice, values: Tensor) -> None:
        target[:, rows, columns] += values.numpy()

    def show(turns_done: int, share: float) -> None:
        if on_progress:
            on_progress((turns_done + share) / len(turns))

    for number, turn in enumerate(turns):
        source = _turned_view(image.detach().float().cpu(), turn)
        target = _turned_view(output, turn)  # So that each turn adds straight into the one output.
        seen = torch.from_numpy(source.copy() if any(turn) else source)
        receive, on_share = partial(add, target), partial(show, number)
        for_each_tile(model, seen, receive, factor, precision, on_share, tile, memory, may_approximate, faster)
    return output.div_(len(turns)).clamp_(0, 1)


def _turned_view(image: Tensor, turn: tuple[bool, ...]) -> NDArray[np.float32]:
    return turned(image.numpy().transpose(1, 2, 0), *turn).transpose(2, 0, 1)


def for_each_tile(
    model: nn.Module,
    image: Tensor,
    receive: Callable[[slice, slice, Tensor], None],
    factor: int,
    precision: str,
    on_progress: Callable[[float], None] | None = None,
    tile: int | None = None,
    memory: float | None = None,
    may_approximate: bool = True,
    faster: Faster = for_inference,
) -> None:
    """Gives `receive` the output's rows, columns and unclamped values, so that the whole need not exist in floats."""
    if tile is not None and tile < 1:
        raise SettingsError(f"tile must be at least 1 pixel, not {tile}.")
    with torch.no_grad(), evaluating(model), gpu_convolutions(tuned=False):
        is_worth_shortcuts = isinstance(model, Network) and image[0].numel() > _TINY_SIDE**2
        fast = faster(model) if is_worth_shortcuts else model
        dtype = _choose_dtype(fast, image, precision)
        tile, margin = _choose_tiles(model, fast, image, tile, memory, dtype, may_approximate)
        done = 0
        rounding = torch.autocast(device_of(model).type, dtype, enabled=dtype != torch.float32)
        with rounding, reusing_memory():
            for rows, columns, values in tiling.tiles(fast, image, tile, margin, factor):
                receive(rows, columns, values)
                done += values.numel()
                if on_progress:
                    on_progress(done / (image.numel() * factor**2))


def checked_factor(model: nn.Module, factor: int | None) -> int:
    scale = describe(model).scale
    if factor is not None and factor not in range(1, scale + 1):
        raise SettingsError(f"factor must be a whole number from 1 to this model's scale of {scale}, not {factor}.")
    return int(factor or scale)


def check_output_size(height: int, width: int, scale: int) -> None:
    if height * width * scale**2 > MAX_OUTPUT_PIXELS:
        raise DataError(
            f"{width}x{height} at x{scale} is over the output limit of {MAX_OUTPUT_PIXELS // 10**6} megapixels."
        )


def _choose_dtype(model: nn.Module, image: Tensor, precision: str) -> torch.dtype:
    """For "auto", the device's fastest, if it gives nearly float32's result on a detailed part of this image."""
    precision, supported = choose("precision", precision, ["auto", *DTYPES]), describe(model).precisions
    if precision != "auto":
        if precision not in supported:
            raise SettingsError(f"This network does not support {precision}. Choices: auto, {', '.join(supported)}.")
        return DTYPES[precision]
    device = device_of(model)
    fastest = DTYPES[best_precision(device)]
    # Only our networks keep the image itself in float32.
    if fastest == torch.float32 or not isinstance(model, Network) or image[0].numel() <= _SMALL_SIDE**2:
        return torch.float32
    sample = image[busiest_window(image[:1, 1:] - image[:1, :-1], _SAMPLE_SIDE)][None].to(device)
    try:
        with torch.autocast(device.type, fastest):
            rounded = model(sample.clone())
    except RuntimeError:  # A variant uses an operation that exists only in float32.
        return torch.float32
    rounding = (rounded - model(sample.clone())).square().mean().sqrt()
    return fastest if rounding < _ROUNDING_LIMIT else torch.float32


def _choose_tiles(
    model: nn.Module,
    fast: nn.Module,
    image: Tensor,
    tile: int | None,
    memory: float | None,
    dtype: torch.dtype,
    may_approximate: bool,
) -> tuple[int, int]:
    """A tile's side, and its margin. `fast` is what will run, and `model` has the layers whose sizes tell."""
    pixels, whole = image[0].numel(), (max(image.shape[1:]), 0)
    if tile is not None and tile >= max(image.shape[1:]):
        return whole
    if tile is None and memory is None and pixels <= _SMALL_SIDE**2:
        return whole
    largest = tiling.side_within(model, memory or _MOST_MEMORY)

    def side_for(margin: int | None) -> int:
        """With exact tiles, small ones save memory at no cost, as long as the margins are a small part of the work."""
        if margin is None or memory is not None:
            return largest
        usual = int(largest * (_USUAL_MEMORY / _MOST_MEMORY) ** 0.5)
        is_tight = dtype == torch.float32 and pixels > _HUGE_PIXELS
        return min(largest, max(usual, (12 if is_tight else 20) * margin))

    if tile is None and pixels <= side_for(describe(model).reach) ** 2:
        return whole
    margin = tiling.exact_margin(fast)
    side = side_for(margin)
    if tile is None and pixels <= side**2:
        return whole
    if margin is None:
        if not may_approximate:
            return whole
        warnings.warn(ApproximateTilingWarning("Tiles only approximate this network's result."), stacklevel=4)
        margin = tiling.APPROXIMATE_MARGIN
    return tile or max(side - 2 * margin, 2 * margin, 1), margin  # Any smaller, and margins are nearly all the work.
