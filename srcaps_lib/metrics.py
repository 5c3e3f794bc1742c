"""Scores of an output against its reference, under the literature's protocol (`y`) and the paper's (`rgb`)."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

import flip_evaluator
import torch
from torch import Tensor

from srcaps_lib.base.errors import DataError, choose
from srcaps_lib.images import crop_to_multiple, quantize, regions
from srcaps_lib.images.filters import gradients, luminance, region_masks
from srcaps_lib.images.ssim import WINDOW, ssim_maps

PROTOCOLS = {"y": ("psnr", "ssim", "three_psnr", "three_ssim"), "rgb": ("psnr", "ssim", "ms_ssim", "flip")}
ORIENTATION_METRICS = ("psnr_horizontal", "psnr_vertical", "psnr_diagonal", "diagonal_gap")
# What a run is scored with: each protocol's metrics, and the error by edge orientation on Y.
RECORDED = {"y": PROTOCOLS["y"] + ORIENTATION_METRICS, "rgb": PROTOCOLS["rgb"]}


@dataclass(frozen=True)
class Metric:
    label: str
    unit: str = ""
    higher_is_better: bool = True
    least_side: int = 1

    @property
    def decimals(self) -> int:
        return 3 if self.unit else 4


METRICS = {
    "psnr": Metric("PSNR", "dB"),
    "ssim": Metric("SSIM", least_side=WINDOW),
    "three_psnr": Metric("3-PSNR", "dB"),
    "three_ssim": Metric("3-SSIM", least_side=WINDOW),
    "ms_ssim": Metric("MS-SSIM", least_side=161),
    "flip": Metric("FLIP", higher_is_better=False),
    "psnr_horizontal": Metric("PSNR on horizontal edges", "dB"),
    "psnr_vertical": Metric("PSNR on vertical edges", "dB"),
    "psnr_diagonal": Metric("PSNR on diagonal edges", "dB"),
    "diagonal_gap": Metric("Diagonal less upright PSNR", "dB"),
}


def fits(side: int, scale: int, protocol: str, metric: str) -> bool:
    """Whether an image with this shorter side is large enough for the metric, once the protocol has cut its border."""
    return side - 2 * scale * (protocol == "y") >= METRICS[metric].least_side


def missing_reason(metric: str) -> str:
    """Why `score` gives NaN for this metric."""
    if metric in ORIENTATION_METRICS:
        return "it needs edges of that orientation"
    return f"it needs {METRICS[metric].least_side} px on each side"


def score(
    sr: Tensor, hr: Tensor, scale: int = 4, protocol: str = "y", metrics: Iterable[str] | None = None
) -> dict[str, float]:
    """Score one RGB image (3, H, W) in [0, 1]. A metric that the image is too small for is NaN.

    The output is clamped and rounded to 8 bits, and the reference is cropped to a multiple of `scale`.
    `metrics` picks from `RECORDED[protocol]`.
    """
    protocol = choose("protocol", protocol, PROTOCOLS)
    names = [choose(f"{protocol} metric", name, RECORDED[protocol]) for name in metrics or PROTOCOLS[protocol]]
    sr, hr = _prepare(sr, hr, scale)
    if protocol == "y":
        sr, hr = (image[..., scale:-scale, scale:-scale] for image in (sr, hr))
    side = min(hr.shape[2:])
    first, second = (luminance(sr), luminance(hr)) if protocol == "y" else (sr, hr)
    masks = cache(lambda: region_masks(hr, sr))
    by_orientation = cache(lambda: _psnr_by_orientation(first, second, region_masks(hr)[:, :1] > 0))
    compute: dict[str, Callable[[], Tensor | float]] = {
        "psnr": lambda: _psnr((first - second).square()),
        "ssim": lambda: ssim_maps(first, second)[0].mean(),
        "three_psnr": lambda: regions.three_psnr(first, second, masks()),
        "three_ssim": lambda: regions.three_ssim(first, second, masks()),
        "ms_ssim": lambda: _ms_ssim(sr, hr),
        "flip": lambda: flip_map(sr[0], hr[0]).mean(),
    }

    def value(name: str) -> float:
        if side < METRICS[name].least_side:
            return math.nan
        return by_orientation()[name] if name in ORIENTATION_METRICS else float(compute[name]())

    with torch.autocast("cpu", enabled=False):
        return {name: value(name) for name in names}


def _prepare(sr: Tensor, hr: Tensor, scale: int) -> tuple[Tensor, Tensor]:
    for image in (sr, hr):
        if image.ndim != 3 or len(image) != 3 or not image.is_floating_point():
            raise DataError(f"Scores need float RGB images (3, H, W), not {image.dtype} {tuple(image.shape)}.")
        if not image.isfinite().all():
            raise DataError("An image with NaN or infinite pixels cannot be scored.")
    if hr.min() < -0.01 or hr.max() > 1.01:
        raise DataError("The reference image must lie in [0, 1].")
    cropped = crop_to_multiple(hr, scale)
    if sr.shape not in (hr.shape, cropped.shape):
        raise DataError(f"The output is {sr.shape[2]}x{sr.shape[1]}, but its reference is {hr.shape[2]}x{hr.shape[1]}.")
    sr, hr = (quantize(crop_to_multiple(image, scale).detach().float().cpu()).contiguous()[None] for image in (sr, hr))
    return sr, hr


def _psnr(squared_errors: Tensor) -> float:
    return float(-10 * squared_errors.mean(dtype=torch.float64).log10())


def _ms_ssim(sr: Tensor, hr: Tensor) -> Tensor:
    import piq  # It imports torchvision, which takes seconds.

    return piq.multi_scale_ssim(sr, hr, data_range=1.0)


def _psnr_by_orientation(sr: Tensor, hr: Tensor, edges: Tensor) -> dict[str, float]:
    """PSNR over the reference's edge pixels, by the nearest multiple of 45 degrees to the edge's direction."""
    along_x, along_y = (gradient[edges].abs() for gradient in gradients(hr))
    errors, slope = (sr - hr)[edges].square(), math.tan(math.pi / 8)
    horizontal, vertical = along_x < slope * along_y, along_y < slope * along_x
    upright = horizontal | vertical
    diagonal = _psnr(errors[~upright])
    values = _psnr(errors[horizontal]), _psnr(errors[vertical]), diagonal, diagonal - _psnr(errors[upright])
    return dict(zip(ORIENTATION_METRICS, values, strict=True))


def flip_map(sr: Tensor, hr: Tensor) -> Tensor:
    """FLIP's perceived error (Andersson et al. 2020) of two (3, H, W) images, as (H, W) in [0, 1]."""
    test, reference = (image[0].permute(1, 2, 0).contiguous().numpy() for image in _prepare(sr, hr, 1))
    errors, _, _ = flip_evaluator.evaluate(reference, test, "LDR", applyMagma=False, computeMeanError=False)
    return torch.tensor(errors).reshape(hr.shape[1:])
