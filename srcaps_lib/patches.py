"""Training batches that follow from (seed, step) alone, so a run can resume anywhere and arms see the same patches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from srcaps_lib.errors import DataError
from srcaps_lib.images import downscale
from srcaps_lib.images.resizing import crop_to_multiple
from srcaps_lib.images.tensors import to_pixels

Pixels = NDArray[np.uint8]  # (H, W, 3)
Pair = tuple[Pixels, Pixels]  # One picture at low and at high resolution.
_ORDER_STREAM, _PATCH_STREAM, _DEGRADATION_STREAM = 0, 1, 2


def pairs_of(images: Iterable[Tensor], scale: int) -> list[Pair]:
    """Each image (3, H, W) with its bicubic downscaling."""
    return [(to_pixels(downscale(image, scale)), to_pixels(crop_to_multiple(image, scale))) for image in images]


@dataclass(frozen=True)
class Patches:
    """Endless batches. Every epoch takes one patch from each picture, in one of its eight flips and turns."""

    pairs: Sequence[Pair]
    patch_size: int  # The side of a high-resolution patch.
    batch_size: int
    seed: int = 0
    degrade: Callable[[Pixels, np.random.Generator], Pixels] | None = None  # Of each low-resolution patch.
    device: torch.device | str = "cpu"
    first_step: int = 0

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        return map(self.batch, count(self.first_step))

    def batch(self, step: int) -> tuple[Tensor, Tensor]:
        """The low- and the high-resolution patches, as float (N, 3, H, W) in [0, 1]."""
        pairs = [self.pairs[index] for index in self._picture_indices(step)]
        scale = len(pairs[0][1]) // len(pairs[0][0])
        side = self.patch_size // scale
        heights, widths = np.array([lr.shape[:2] for lr, _ in pairs]).T
        if self.patch_size % scale or min(*heights, *widths) < side:
            raise DataError(f"patch_size {self.patch_size} must be a multiple of {scale}, and fit every picture.")
        random = np.random.default_rng([self.seed, _PATCH_STREAM, step])
        tops, lefts = random.integers(heights - side + 1), random.integers(widths - side + 1)
        turns = random.integers(2, size=(3, self.batch_size)).T

        lr_patches, hr_patches = [], []
        for index, ((lr, hr), top, left, turn) in enumerate(zip(pairs, tops, lefts, turns, strict=True)):
            lr_patch = _cut(lr, top, left, side, *turn)
            if self.degrade:
                lr_patch = self.degrade(lr_patch, np.random.default_rng([self.seed, _DEGRADATION_STREAM, step, index]))
            lr_patches.append(lr_patch)
            hr_patches.append(_cut(hr, top * scale, left * scale, side * scale, *turn))
        return self._as_batch(lr_patches), self._as_batch(hr_patches)

    def _picture_indices(self, step: int) -> NDArray[np.int64]:
        epochs, places = np.divmod(step * self.batch_size + np.arange(self.batch_size), len(self.pairs))
        orders = [
            np.random.default_rng([self.seed, _ORDER_STREAM, epoch]).permutation(len(self.pairs))
            for epoch in range(epochs[0], epochs[-1] + 1)
        ]
        return np.stack(orders)[epochs - epochs[0], places]

    def _as_batch(self, patches: list[Pixels]) -> Tensor:
        batch = torch.from_numpy(np.array([patch.transpose(2, 0, 1) for patch in patches]))
        if torch.device(self.device).type == "cuda":
            batch = batch.pin_memory().to(self.device, non_blocking=True)  # The copy then does not wait for the GPU.
        return batch.to(self.device) / 255


def _cut(pixels: Pixels, top: int, left: int, side: int, flip_rows: int, flip_columns: int, swap: int) -> Pixels:
    patch = pixels[top : top + side, left : left + side]
    if flip_rows:
        patch = patch[::-1]
    if flip_columns:
        patch = patch[:, ::-1]
    return patch.swapaxes(0, 1) if swap else patch
