"""Load a trained network and enlarge images with it."""

import os
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from srcaps_lib.base import workbook
from srcaps_lib.base.errors import DataError, SettingsError, StorageError, choose
from srcaps_lib.base.hardware import DTYPES, best_precision, reusing_memory
from srcaps_lib.images.crops import busiest_window
from srcaps_lib.models import scale_of
from srcaps_lib.models.network import Network
from srcaps_lib.runs import Run
from srcaps_lib.upscale import tiling
from srcaps_lib.upscale.fusing import fused
from srcaps_lib.upscale.published import load_published

MAX_OUTPUT_PIXELS = 1_000_000_000
_USUAL_MEMORY = 256 * 2**20
_MOST_MEMORY = 3 * 2**30  # For networks whose tiles would be mostly margin, or are only approximate.
_SMALL_SIDE = (
    128  # Up to this side, sizing tiles, fusing and trying a precision would be a noticeable part of the work.
)
_HUGE_PIXELS = 8_000_000  # The result takes gigabytes itself, so memory matters more than the margins' work.
_TRIAL_SIDE = 48
_ROUNDING_LIMIT = 0.5 / 255  # Root mean square.


class ApproximateTilingWarning(UserWarning):
    """The network sees the whole image at once, so its tiled result differs from its whole one."""


def find_run(source: str | os.PathLike[str]) -> Run | None:
    """The run that `source` names by its folder or its weights, or else None."""
    path = workbook.method_path(source)
    if path.name == "weights.safetensors" and Run(path.parent) in Run.at(path.parent):
        return Run(path.parent)
    if len(runs := Run.at(path)) > 1:
        raise StorageError(f"{path} holds {len(runs)} seeds. Name one of them, such as {runs[0].folder}.")
    return runs[0] if runs else None


def load_model(source: str | os.PathLike[str] | None = None) -> nn.Module:
    """A shipped model, a run's folder, or a published weights file, whose `notes` say how it was understood."""
    source = "pretrained" if source is None else source
    if run := find_run(source):
        return run.load_model()
    if not (path := workbook.method_path(source)).is_file():
        raise StorageError(
            f"{path} is not a weights file or a run. A run's folder looks like outputs/runs/<name>/seed-0."
        )
    return load_published(path)


def upscale(
    model: nn.Module,
    image: Tensor,
    tile: int | None = None,
    *,
    factor: int | None = None,
    precision: str = "float32",
    ensemble: bool = False,
    memory: float | None = None,
    on_progress: Callable[[float], None] | None = None,
) -> Tensor:
    """RGB (3, H, W) in [0, 1] to (3, sH, sW) in [0, 1] on the CPU, computed on the model's device.

    `tile` is a tile's side in input pixels; by default it is the largest that keeps activations within `memory` bytes.
    A `factor` below the model's scale shrinks its result. `ensemble` averages the results for the eight flips and
    turns. `on_progress` gets the share that is done.
    """
    factor = checked_factor(model, factor)
    if image.ndim != 3 or len(image) != 3 or not image.numel() or not image.is_floating_point():
        raise DataError(f"upscale needs a float RGB image (3, H, W), not {image.dtype} {tuple(image.shape)}.")
    check_output_size(image.shape[1], image.shape[2], factor)
    output = torch.zeros(3, image.shape[1] * factor, image.shape[2] * factor)
    turns = list(product((False, True), repeat=3)) if ensemble else [(False, False, False)]

    def add(target: NDArray[np.float32], rows: slice, columns: slice, values: Tensor) -> None:
        target[:, rows, columns] += values.numpy()

    def show(turn: int, share: float) -> None:
        if on_progress:
            on_progress((turn + share) / len(turns))

    for turn, (swap, flip_rows, flip_columns) in enumerate(turns):
        # NumPy flips without copying, so each turn adds straight into the one output.
        source, target = (
            (array.swapaxes(1, 2) if swap else array)[:, :: 1 - 2 * flip_rows, :: 1 - 2 * flip_columns]
            for array in (image.detach().float().cpu().numpy(), output.numpy())
        )
        turned = torch.from_numpy(source.copy() if flip_rows or flip_columns else source)
        for_each_tile(model, turned, partial(add, target), factor, precision, partial(show, turn), tile, memory)
    return output.div_(len(turns)).clamp_(0, 1)


def for_each_tile(
    model: nn.Module,
    image: Tensor,
    receive: Callable[[slice, slice, Tensor], None],
    factor: int,
    precision: str,
    on_progress: Callable[[float], None] | None = None,
    tile: int | None = None,
    memory: float | None = None,
) -> None:
    """Gives `receive` the output's rows, columns and unclamped values, so that the whole need not exist in floats."""
    if tile is not None and tile < 1:
        raise SettingsError(f"tile must be at least 1 pixel, not {tile}.")
    device, done = next(model.parameters(), image).device, 0
    was_training, used_tf32 = model.training, torch.backends.cudnn.allow_tf32
    try:
        model.eval()
        torch.backends.cudnn.allow_tf32 = False
        fast = fused(model) if isinstance(model, Network) and image[0].numel() > _SMALL_SIDE**2 else model
        dtype = _choose_dtype(fast, image, precision, device)
        tile = tile or _choose_tile(model, image, memory, device, dtype)
        if tile < max(image.shape[1:]) and not tiling.has_finite_reach(model):
            warnings.warn(ApproximateTilingWarning("Tiles only approximate this network's result."), stacklevel=3)
        with torch.no_grad(), torch.autocast(device.type, dtype, dtype != torch.float32), reusing_memory():
            for rows, columns, values in tiling.tiles(fast, image, tile, factor, device):
                receive(rows, columns, values)
                done += values.numel()
                if on_progress:
                    on_progress(done / (image.numel() * factor**2))
    finally:
        model.train(was_training)
        torch.backends.cudnn.allow_tf32 = used_tf32


def checked_factor(model: nn.Module, factor: int | None) -> int:
    scale = scale_of(model)
    if factor is not None and factor not in range(1, scale + 1):
        raise SettingsError(f"factor must be a whole number from 1 to this model's scale of {scale}, not {factor}.")
    return int(factor or scale)


def check_output_size(height: int, width: int, scale: int) -> None:
    if height * width * scale**2 > MAX_OUTPUT_PIXELS:
        raise DataError(
            f"{width}x{height} at x{scale} is over the output limit of {MAX_OUTPUT_PIXELS // 10**6} megapixels."
        )


@torch.no_grad()
def _choose_dtype(model: nn.Module, image: Tensor, precision: str, device: torch.device) -> torch.dtype:
    """For "auto", the device's fastest, if it gives nearly float32's result on a detailed part of this image."""
    precision, supported = choose("precision", precision, ["auto", *DTYPES]), getattr(model, "precisions", DTYPES)
    if precision != "auto":
        if precision not in supported:
            raise SettingsError(f"This network does not support {precision}. Choices: auto, {', '.join(supported)}.")
        return DTYPES[precision]
    fastest = DTYPES[best_precision(device)]
    # Only our networks keep the image itself in float32.
    if fastest == torch.float32 or not isinstance(model, Network) or image[0].numel() <= _SMALL_SIDE**2:
        return torch.float32
    sample = image[busiest_window(image[:1, 1:] - image[:1, :-1], _TRIAL_SIDE)][None].to(device)
    with torch.autocast(device.type, fastest):
        rounded = model(sample)
    return fastest if (rounded - model(sample)).square().mean().sqrt() < _ROUNDING_LIMIT else torch.float32


def _choose_tile(
    model: nn.Module, image: Tensor, memory: float | None, device: torch.device, dtype: torch.dtype
) -> int:
    if memory is None and image[0].numel() <= _SMALL_SIDE**2:
        return max(image.shape[1:])
    side, margin = tiling.side_within(model, memory or _MOST_MEMORY, device), tiling.overlap(model)
    if memory is None and tiling.has_finite_reach(model):
        usual = int(side * (_USUAL_MEMORY / _MOST_MEMORY) ** 0.5)
        is_tight = dtype == torch.float32 and image[0].numel() > _HUGE_PIXELS
        side = min(side, max(usual, (12 if is_tight else 20) * margin))
    if image[0].numel() <= side**2:
        return max(image.shape[1:])
    return max(side - 2 * margin, 2 * margin)  # Any smaller, and the margins are nearly all of the work.
