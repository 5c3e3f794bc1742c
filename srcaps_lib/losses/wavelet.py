"""The image representation of the adaptive loss: volume-preserving YUV, then CDF 9/7 wavelets."""

import math

import torch
from torch import Tensor, nn

_LOW_PASS = (0.852698679009, 0.377402855613, -0.110624404418, -0.02384946502, 0.037828455507)  # From the centre out.
_HIGH_PASS = (0.788485616406, -0.418092273222, -0.040689417609, 0.064538882629)
_RGB_TO_YUV = ((0.299, 0.587, 0.114), (-0.14714119, -0.28886916, 0.43601035), (0.61497538, -0.51496512, -0.10001026))
_UNIT_VOLUME = 1.580227820074
LEVELS = 2


def _analysis_matrix(size: int) -> Tensor:
    """One level along one axis, with reflected borders: low-pass rows, then high-pass rows."""
    centres = [*range(0, size, 2), *range(1, size, 2)]
    matrix = [[0.0] * size for _ in centres]
    period = 2 * size - 2
    for row, centre in zip(matrix, centres, strict=True):
        taps = _HIGH_PASS if centre % 2 else _LOW_PASS
        for offset in range(1 - len(taps), len(taps)):
            position = (centre + offset) % period
            row[min(position, period - position)] += taps[abs(offset)]
    return torch.tensor(matrix, dtype=torch.float64)


class WaveletYUV(nn.Module):
    """Square RGB patches (N, 3, P, P) to as many coefficients, in Mallat's layout."""

    def __init__(self, patch_size: int) -> None:
        super().__init__()
        self.register_buffer("yuv", _UNIT_VOLUME * torch.tensor(_RGB_TO_YUV, dtype=torch.float64), persistent=False)
        for level in range(LEVELS):
            self.register_buffer(f"level{level}", _analysis_matrix(math.ceil(patch_size / 2**level)), persistent=False)
        self.to(torch.get_default_dtype())

    def forward(self, patches: Tensor) -> Tensor:
        coefficients = torch.einsum("yc,nchw->nyhw", self.get_buffer("yuv").to(patches.dtype), patches).contiguous()
        return self._split(coefficients, 0)

    def _split(self, band: Tensor, level: int) -> Tensor:
        matrix = self.get_buffer(f"level{level}").to(band.dtype)
        bands = matrix @ (band @ matrix.T)
        if level + 1 < LEVELS:
            half = (len(matrix) + 1) // 2
            bands[..., :half, :half] = self._split(bands[..., :half, :half].clone(), level + 1)
        return bands
