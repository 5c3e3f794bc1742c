"""The best linear filter for a set of training pairs. Many networks learn it first, and then stay there for a while."""

from math import isqrt
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from srcaps_lib import files
from srcaps_lib.metrics.scoring import Metric
from srcaps_lib.workbook.data.cache import ImageSet
from srcaps_lib.workbook.runs.recipe import Budget
from srcaps_lib.workbook.storage import digest

_REACH = 3  # Input pixels on each side.
_PATCHES, _PATCH_SIDE = 512, 24
# Shares of the filter's own lead over bicubic. The second chooses a length, which must do on other pictures.
CLEAR_SHARE, SAFE_SHARE = 0.1, 0.4
_FILE = "filter.safetensors"


class LinearFilter(nn.Module):
    """One 7x7 kernel for each position in an enlarged pixel, the same for all colours."""

    reach = _REACH
    kernels: Tensor
    offsets: Tensor

    def __init__(self, kernels: Tensor, offsets: Tensor) -> None:
        super().__init__()
        self.scale = isqrt(len(offsets))
        self.register_buffer("kernels", kernels.contiguous())
        self.register_buffer("offsets", offsets.clone())

    @classmethod
    def fitted(cls, images: ImageSet, degradation: str) -> "LinearFilter":
        solution = _least_squares(images, degradation).float()
        return cls(solution[:-1].T.reshape(-1, 1, 2 * _REACH + 1, 2 * _REACH + 1), solution[-1])

    @classmethod
    def stored_in(cls, folder: Path) -> "LinearFilter | None":
        try:
            return cls(**safetensors.torch.load_file(folder / _FILE))
        except (OSError, safetensors.SafetensorError):
            return None

    def store_in(self, folder: Path) -> None:
        """So that it can be scored where the training pictures are not at hand."""
        files.write_file(folder / _FILE, safetensors.torch.save(self.state_dict()))

    def forward(self, image: Tensor) -> Tensor:
        enlarged = functional.pixel_shuffle(functional.conv2d(_planes(image), self.kernels, self.offsets), self.scale)
        return enlarged.view(len(image), -1, *enlarged.shape[2:])


def _planes(image: Tensor) -> Tensor:
    return functional.pad(image.flatten(0, 1)[:, None], [_REACH] * 4, mode="replicate")


def _least_squares(images: ImageSet, degradation: str) -> Tensor:
    """(taps and an offset, positions), on the same kind of patches that the networks get."""
    scale = images.scale
    side = min(_PATCH_SIDE, *(images.shorter_side(entry) // scale for entry in images.entries))
    lr, hr = images.patches(side * scale, _PATCHES, 0, degradation).batch(0)
    border = min(_REACH, (side - 1) // 2)  # There a patch's own edge would show.
    inside = slice(border, side - border)
    windows = _planes(lr).unfold(2, 2 * _REACH + 1, 1).unfold(3, 2 * _REACH + 1, 1)[:, 0, inside, inside]
    wanted = functional.pixel_unshuffle(hr.flatten(0, 1)[:, None], scale).movedim(1, -1)[:, inside, inside]
    products = torch.zeros(())
    for some_windows, some_wanted in zip(windows.split(128), wanted.split(128), strict=True):
        given = functional.pad(some_windows.flatten(3).flatten(0, 2), (0, 1), value=1).double()
        products = products + given.T @ torch.cat([given, some_wanted.flatten(0, 2).double()], dim=1)
    count = len(products)
    return torch.linalg.lstsq(products[:, :count], products[:, count:], driver="gelsd").solution


def linear_filter_folder(outputs: Path, budget: Budget) -> Path:
    """Holds it, and its scores in the same form as a run's."""
    return outputs / "linear" / digest([budget.train_fingerprint, budget.scale, budget.degradation])


def has_passed(score: float, linear: float, bicubic: float, metric: Metric, share: float = CLEAR_SHARE) -> bool:
    """Whether a score is clearly better than the linear filter's."""
    sign = 1 if metric.higher_is_better else -1
    return sign * (score - linear) > max(share * abs(linear - bicubic), metric.margin or 0)
