"""Barron's general and adaptive robust loss (CVPR 2019)."""

import math
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from srcaps_lib.errors import SettingsError
from srcaps_lib.losses.wavelet import WaveletYUV

_ALPHA_MARGIN = 0.001
_LEAST_SCALE = 1e-5
_LATENT_LIMIT, _LATENT_STEP = 20.0, 0.05  # Beyond the limit, alpha is within 1e-8 of its bound.


def rho(residual: Tensor, alpha: Tensor, scale: Tensor | float) -> Tensor:
    """The general loss, for alpha other than 0 and 2. It is like L2 near 2, and like a smooth L1 at 1."""
    distance = (alpha - 2).abs()
    return distance / alpha * torch.expm1(alpha / 2 * torch.log1p(residual.square() / (scale**2 * distance)))


def log_partition(alpha: Tensor) -> Tensor:
    """log Z(alpha), the log of the integral of exp(-rho), by the trapezoid rule on x = sinh(t) / 10."""
    step = 0.05
    t = torch.arange(step / 2, 28, step, dtype=torch.float64)
    density = torch.exp(-rho(t.sinh() / 10, alpha.double().unsqueeze(-1), 1.0))
    return torch.log(2 * step * (density * t.cosh() / 10).sum(-1))


def _alpha(latent: Tensor) -> Tensor:
    return _ALPHA_MARGIN + (2 - 2 * _ALPHA_MARGIN) * latent.sigmoid()


@cache
def _log_partition_cubics() -> Tensor:
    """Hermite pieces of log Z over the latent alpha, where it is smooth; quadrature at each step would be slow."""
    knots = round(2 * _LATENT_LIMIT / _LATENT_STEP) + 2
    with torch.enable_grad():
        latent = (torch.arange(knots, dtype=torch.float64) * _LATENT_STEP - _LATENT_LIMIT).requires_grad_()
        values = log_partition(_alpha(latent))
        slopes = torch.autograd.grad(values.sum(), latent)[0] * _LATENT_STEP
    values = values.detach()
    rise, left, right = values.diff(), slopes[:-1], slopes[1:]
    return torch.stack([values[:-1], left, 3 * rise - 2 * left - right, left + right - 2 * rise], dim=1)


class AdaptiveLoss(nn.Module):
    """The negative log-likelihood of the residual's wavelet coefficients, each with a learned alpha and scale."""

    cubics: Tensor

    def __init__(self, patch_size: int) -> None:
        super().__init__()
        self.transform = WaveletYUV(patch_size)
        self.latent_alpha = nn.Parameter(torch.zeros(3, patch_size, patch_size))
        self.latent_scale = nn.Parameter(torch.zeros(3, patch_size, patch_size))
        self.register_buffer("cubics", _log_partition_cubics().to(self.latent_alpha.dtype), persistent=False)

    @property
    def alpha(self) -> Tensor:
        return _alpha(self.latent_alpha)

    @property
    def scale(self) -> Tensor:
        return _LEAST_SCALE + (1 - _LEAST_SCALE) * functional.softplus(self.latent_scale + math.log(math.e - 1))

    def log_partition(self) -> Tensor:
        position = (self.latent_alpha.clamp(-_LATENT_LIMIT, _LATENT_LIMIT) + _LATENT_LIMIT) / _LATENT_STEP
        piece = position.detach().nan_to_num().floor()
        constant, linear, square, cube = self.cubics[piece.long()].unbind(-1)
        within = position - piece
        return constant + within * (linear + within * (square + within * cube))

    def forward(self, sr: Tensor, hr: Tensor) -> Tensor:
        if sr.shape[1:] != self.latent_alpha.shape:
            raise SettingsError(
                f"This adaptive loss was built for {tuple(self.latent_alpha.shape)}, not {sr.shape[1:]}."
            )
        scale = self.scale
        return rho(self.transform(sr - hr), self.alpha, scale).mean() + (scale.log() + self.log_partition()).mean()

    def learned_values(self) -> dict[str, Tensor]:
        return {"alpha": self.alpha.median(), "scale": self.scale.median()}
