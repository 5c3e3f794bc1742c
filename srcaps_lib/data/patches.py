"""Training batches that follow from (seed, step) alone, so a run can resume anywhere and arms see the same patches."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from srcaps_lib.data.cache import ImageSet
from srcaps_lib.data.degradation import degrade, parse_degradation

_ORDER_STREAM, _PATCH_STREAM, _DEGRADATION_STREAM = 0, 1, 2


class Patches:
    """Every epoch takes one patch from each image, in one of its eight flips and turns."""

    def __init__(
        self,
        images: ImageSet,
        patch_size: int,
        batch_size: int,
        seed: int,
        device: torch.device,
        degradation: str | None = None,
        gpu_share: float = 1.0,
    ) -> None:
        """`gpu_share` is this run's part of a GPU that several share."""
        self.images, self.degradation = images, parse_degradation(degradation)
        self.entries = sorted(images.entries, key=lambda entry: entry.content)  # Renaming a file changes nothing.
        self.table = np.array([(entry.offset, entry.lr_height, entry.lr_width) for entry in self.entries], np.int64)
        self.scale, self.side = images.scale, patch_size // images.scale
        self.batch_size, self.seed, self.device = batch_size, seed, device
        self.pixels = self.host_pixels = torch.from_numpy(images.pixels)
        if device.type == "cuda" and self.pixels.numel() < torch.cuda.mem_get_info(device)[0] * gpu_share / 3:
            self.pixels = self.pixels.to(device)

    def batch(self, step: int, part: int = 0, parts: int = 1) -> tuple[Tensor, Tensor]:
        """LR and HR patches as uint8 (N, 3, H, W), channels last. `part` of `parts` is one device's share."""
        chosen, share = self._image_indices(step), np.split(np.arange(self.batch_size), parts)[part]
        for index in chosen[share]:
            self.images.verify(self.entries[index])
        lr_walks, hr_walks = (walks[share] for walks in self._walks(chosen, step))
        if self.degradation:
            # Cut on the host, since reading patches back from a GPU would wait for its step to end.
            lr = self._gather(self.host_pixels, lr_walks, self.side)
            for index, patch in zip(share, lr.numpy(), strict=True):
                random = np.random.default_rng([self.seed, _DEGRADATION_STREAM, step, index])
                patch[:] = degrade(patch, self.degradation, random)
        else:
            lr = self._gather(self.pixels, lr_walks, self.side)
        hr = self._gather(self.pixels, hr_walks, self.side * self.scale)
        return self._send(lr, self.device).permute(0, 3, 1, 2), self._send(hr, self.device).permute(0, 3, 1, 2)

    def _walks(self, chosen: NDArray[np.int64], step: int) -> Iterator[NDArray[np.int64]]:
        """For LR and then HR: each patch's first pixel, and its strides down and to the right."""
        offset, height, width = self.table[chosen].T
        random = np.random.default_rng([self.seed, _PATCH_STREAM, step])
        top, left = random.integers(height - self.side + 1), random.integers(width - self.side + 1)
        flip_rows, flip_columns, swap = random.integers(2, size=(3, self.batch_size))
        for start, zoom in ((offset + height * width * self.scale**2, 1), (offset, self.scale)):
            # A flipped or turned patch is the same pixels, walked from another corner with other strides.
            last, row = self.side * zoom - 1, width * zoom
            corner = start + (top * zoom + flip_rows * last) * row + left * zoom + flip_columns * last
            down, right = row * (1 - 2 * flip_rows), 1 - 2 * flip_columns
            yield np.stack([corner, np.where(swap, right, down), np.where(swap, down, right)], axis=1)

    def _image_indices(self, step: int) -> NDArray[np.int64]:
        epochs, places = np.divmod(step * self.batch_size + np.arange(self.batch_size), len(self.table))
        orders = [
            np.random.default_rng([self.seed, _ORDER_STREAM, epoch]).permutation(len(self.table))
            for epoch in range(epochs[0], epochs[-1] + 1)
        ]
        return np.stack(orders)[epochs - epochs[0], places]

    def _gather(self, pixels: Tensor, walks: NDArray[np.int64], side: int) -> Tensor:
        corner, down, right = self._send(torch.from_numpy(walks), pixels.device)[:, :, None, None].unbind(1)
        along = torch.arange(side, device=pixels.device)
        index = corner + down * along[:, None] + right * along
        return pixels.index_select(0, index.flatten()).view(-1, side, side, 3)

    @staticmethod
    def _send(tensor: Tensor, device: torch.device) -> Tensor:
        if device.type == "cuda" and not tensor.is_cuda:
            return tensor.pin_memory().to(device, non_blocking=True)  # A copy from pinned memory does not wait.
        return tensor.to(device)
