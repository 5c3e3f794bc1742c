"""Scores of an output against its reference, under the literature's protocol (`y`) and the paper's (`rgb`)."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from srcaps_lib.base.errors import DataError, choose
from srcaps_lib.base.hardware import gpu_convolutions
from srcaps_lib.images import crop_to_multiple
from srcaps_lib.images.filters import luminance
from srcaps_lib.images.strips import by_strips
from srcaps_lib.metrics.flip import flip_errors
from srcaps_lib.metrics.metric_registry import METRICS, ORIENTATION_METRICS, PROTOCOLS, Metric, find_metric, metrics_of


def fits(side: int, scale: int, protocol: str, metric: str) -> bool:
    """Whether an image with this shorter side is large enough for the metric, once the protocol has cut its border."""
    border = scale if protocol == "y" else 0
    return side - 2 * border >= METRICS[metric].least_side


def missing_reason(metric: str) -> str:
    """Why `score` gives NaN for this metric."""
    if metric in ORIENTATION_METRICS:
        return "it needs edges of that orientation"
    side = METRICS[metric].least_side
    return f"it needs {side} px on each side" if side > 1 else "its function gave NaN"


@torch.no_grad()
def score(
    sr: Tensor,
    hr: Tensor,
    scale: int = 4,
    protocol: str = "y",
    metrics: Iterable[str] | None = None,
    device: torch.device | str = "cpu",
) -> dict[str, float]:
    """Score one RGB image (3, H, W) in [0, 1]. A metric that the image is too small for is NaN.

    The output is clamped and rounded to 8 bits, and the reference is cropped to a multiple of `scale`. LPIPS runs on
    `device`, and the other metrics on the CPU.
    """
    protocol = choose("protocol", protocol, PROTOCOLS)
    usual = (name for _, name in metrics_of((protocol,)) if name not in ORIENTATION_METRICS)
    names = [find_metric(name, [protocol])[1] for name in metrics or usual]
    sr, hr = _levels(sr, hr, scale)
    if protocol == "y":
        inside = (image[..., scale:-scale, scale:-scale] for image in (sr, hr))
        sr, hr = (by_strips(lambda levels: luminance(levels / 255), image) for image in inside)

    def own_copy(image: Tensor) -> Tensor:
        """So that a function that works in place cannot change the next one's score. RGB waits as bytes."""
        return image.clone() if protocol == "y" else image.float().div_(255)

    def value(metric: Metric) -> float:
        if min(hr.shape[2:]) < metric.least_side:
            return math.nan
        place = device if metric.uses_device else "cpu"
        return float(metric.function(own_copy(sr).to(place), own_copy(hr).to(place)))

    with torch.autocast("cpu", enabled=False), gpu_convolutions(tuned=False):
        return {name: value(METRICS[name]) for name in names}


def flip_map(sr: Tensor, hr: Tensor) -> Tensor:
    """FLIP's perceived error of two (3, H, W) images, as (H, W) in [0, 1]."""
    sr, hr = _levels(sr, hr, 1)
    return flip_errors(sr / 255, hr / 255)


def _levels(sr: Tensor, hr: Tensor, scale: int) -> tuple[Tensor, Tensor]:
    """Both as bytes (1, 3, H, W), as an 8-bit file would hold them."""
    for image in (sr, hr):
        if image.ndim != 3 or len(image) != 3 or not image.is_floating_point():
            raise DataError(f"Scores need float RGB images (3, H, W), not {image.dtype} {tuple(image.shape)}.")
        if not (image.amin().isfinite() and image.amax().isfinite()):
            raise DataError("An image with NaN or infinite pixels cannot be scored.")
    if hr.amin() < -0.01 or hr.amax() > 1.01:
        raise DataError("The reference image must lie in [0, 1].")
    cropped = crop_to_multiple(hr, scale)
    if sr.shape not in (hr.shape, cropped.shape):
        raise DataError(f"The output is {sr.shape[2]}x{sr.shape[1]}, but its reference is {hr.shape[2]}x{hr.shape[1]}.")
    return by_strips(_rounded, crop_to_multiple(sr, scale)[None]), by_strips(_rounded, cropped[None])


def _rounded(image: Tensor) -> Tensor:
    return image.detach().float().cpu().clamp(0, 1).mul_(255).round_().byte().contiguous()
