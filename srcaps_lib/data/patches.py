"""Training batches that follow from (seed, step) alone, so a run can resume anywhere and arms see the same patches."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from srcaps_lib.data.cache import ImageSet

_ORDER_STREAM, _PATCH_STREAM = 0, 1


class Patches:
    """Every epoch takes one patch from each image, in one of its eight flips and turns."""

    def __init__(self, images: ImageSet, patch_size: int, batch_size: int, seed: int, device: torch.device) -> None:
        entries = sorted(images.entries, key=lambda entry: entry.content)  # Renaming a file changes nothing.
        self.table = np.array([(entry.offset, entry.lr_height, entry.lr_width) for entry in entries], np.int64)
        self.scale, self.side = images.scale, patch_size // images.scale
        self.batch_size, self.seed, self.device = batch_size, seed, device
        self.pixels = torch.from_numpy(images.pixels)
        if device.type == "cuda" and self.pixels.numel() < torch.cuda.mem_get_info(device)[0] // 3:
            self.pixels = self.pixels.to(device)

    def batch(self, step: int, part: int = 0, parts: int = 1) -> tuple[Tensor, Tensor]:
        """LR and HR patches as uint8 (N, 3, H, W), channels last. `part` of `parts` is one device's share."""
        offset, height, width = self.table[self._image_indices(step)].T
        random = np.random.default_rng([self.seed, _PATCH_STREAM, step])
        top, left = random.integers(height - self.side + 1), random.integers(width - self.side + 1)
        flip_rows, flip_columns, swap = random.integers(2, size=(3, self.batch_size))
        patches = []
        for start, zoom in ((offset + height * width * self.scale**2, 1), (offset, self.scale)):
            # A flipped or turned patch is the same pixels, walked from another corner with other strides.
            last, row = self.side * zoom - 1, width * zoom
            corner = start + (top * zoom + flip_rows * last) * row + left * zoom + flip_columns * last
            down, right = row * (1 - 2 * flip_rows), 1 - 2 * flip_columns
            walks = np.stack([corner, np.where(swap, right, down), np.where(swap, down, right)], axis=1)
            patches.append(self._gather(np.split(walks, parts)[part], last + 1))
        return patches[0], patches[1]

    def _image_indices(self, step: int) -> NDArray[np.int64]:
        epochs, places = np.divmod(step * self.batch_size + np.arange(self.batch_size), len(self.table))
        orders = [
            np.random.default_rng([self.seed, _ORDER_STREAM, epoch]).permutation(len(self.table))
            for epoch in range(epochs[0], epochs[-1] + 1)
        ]
        return np.stack(orders)[epochs - epochs[0], places]

    def _gather(self, walks: NDArray[np.int64], side: int) -> Tensor:
        corner, down, right = self._send(torch.from_numpy(walks), self.pixels.device)[:, :, None, None].unbind(1)
        along = torch.arange(side, device=self.pixels.device)
        index = corner + down * along[:, None] + right * along
        patches = self.pixels.index_select(0, index.flatten()).view(-1, side, side, 3)
        return self._send(patches, self.device).permute(0, 3, 1, 2)

    @staticmethod
    def _send(tensor: Tensor, device: torch.device) -> Tensor:
        if device.type == "cuda" and not tensor.is_cuda:
            return tensor.pin_memory().to(device, non_blocking=True)  # A copy from pinned memory does not wait.
        return tensor.to(device)
