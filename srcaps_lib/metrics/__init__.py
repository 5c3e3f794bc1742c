"""Scores of an output against its reference, under the literature's protocol (`y`) and the paper's (`rgb`)."""

import math
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from functools import partial

import torch
from torch import Tensor

from srcaps_lib.base.errors import DataError, SettingsError, choose
from srcaps_lib.images import crop_to_multiple, quantize
from srcaps_lib.images.filters import luminance
from srcaps_lib.images.ssim import WINDOW
from srcaps_lib.metrics import classic, learned

PROTOCOLS = ("y", "rgb")
MetricKey = tuple[str, str]  # A protocol and a metric's name.


@dataclass(frozen=True)
class Metric:
    """`function(sr, hr)` gets one image of each in [0, 1]: (1, 1, H, W) under `y`, and (1, 3, H, W) under `rgb`."""

    function: Callable[[Tensor, Tensor], Tensor | float]
    _: KW_ONLY
    higher_is_better: bool
    label: str = ""
    unit: str = ""
    protocols: tuple[str, ...] = PROTOCOLS
    margin: float | None = None  # The largest difference that does not matter.
    least_side: int = 1
    by_default: bool = True  # Whether it is scored when `metrics` does not name it.


_rising = partial(Metric, higher_is_better=True)
_decibels = partial(_rising, unit="dB", margin=0.05)
_on_edges = partial(_decibels, protocols=("y",))

METRICS: dict[str, Metric] = {
    "psnr": _decibels(classic.psnr, label="PSNR"),
    "ssim": _rising(classic.ssim, label="SSIM", least_side=WINDOW),
    "three_psnr": _on_edges(classic.three_psnr, label="3-PSNR"),
    "three_ssim": _rising(classic.three_ssim, label="3-SSIM", protocols=("y",), least_side=WINDOW),
    "ms_ssim": _rising(classic.ms_ssim, label="MS-SSIM", protocols=("rgb",), least_side=161),
    "flip": Metric(classic.flip, label="FLIP", higher_is_better=False, protocols=("rgb",)),
    "psnr_horizontal": _on_edges(classic.psnr_horizontal, label="PSNR on horizontal edges"),
    "psnr_vertical": _on_edges(classic.psnr_vertical, label="PSNR on vertical edges"),
    "psnr_diagonal": _on_edges(classic.psnr_diagonal, label="PSNR on diagonal edges"),
    "diagonal_gap": _on_edges(classic.diagonal_gap, label="Diagonal less upright PSNR"),
    "lpips": Metric(
        learned.lpips, label="LPIPS-VGG", higher_is_better=False, protocols=("rgb",), least_side=16, by_default=False
    ),
}
ORIENTATION_METRICS = ("psnr_horizontal", "psnr_vertical", "psnr_diagonal", "diagonal_gap")


def _offered(protocols: Iterable[str]) -> list[MetricKey]:
    for name, entry in METRICS.items():
        if not isinstance(entry, Metric):
            raise SettingsError(
                f"A verdict must know which way {name} is better. "
                f"Register it as METRICS[{name!r}] = Metric(function, higher_is_better=...)."
            )
    return [
        (protocol, name) for protocol in protocols for name, entry in METRICS.items() if protocol in entry.protocols
    ]


def find_metric(name: str, protocols: Iterable[str]) -> MetricKey:
    """A name like "rgb/psnr", or a bare one under the first of `protocols` that has it."""
    full = {"/".join(key): key for key in _offered(protocols)}
    names = {key[1]: key for key in reversed(full.values())} | full
    return names[choose("metric", name, names)]


def metrics_of(protocols: tuple[str, ...], names: Iterable[str] = (), *also: MetricKey) -> tuple[MetricKey, ...]:
    """The metrics `names`, or the default ones, under each of `protocols` that has them."""
    chosen = {find_metric(name, protocols)[1] for name in names} or {n for n, m in METRICS.items() if m.by_default}
    return tuple(key for key in _offered(protocols) if key[1] in chosen or key in also)


def fits(side: int, scale: int, protocol: str, metric: str) -> bool:
    """Whether an image with this shorter side is large enough for the metric, once the protocol has cut its border."""
    return side - 2 * scale * (protocol == "y") >= METRICS[metric].least_side


def missing_reason(metric: str) -> str:
    """Why `score` gives NaN for this metric."""
    if metric in ORIENTATION_METRICS:
        return "it needs edges of that orientation"
    side = METRICS[metric].least_side
    return f"it needs {side} px on each side" if side > 1 else "its function gave NaN"


@torch.no_grad()
def score(
    sr: Tensor, hr: Tensor, scale: int = 4, protocol: str = "y", metrics: Iterable[str] | None = None
) -> dict[str, float]:
    """Score one RGB image (3, H, W) in [0, 1]. A metric that the image is too small for is NaN.

    The output is clamped and rounded to 8 bits, and the reference is cropped to a multiple of `scale`.
    """
    protocol = choose("protocol", protocol, PROTOCOLS)
    usual = (name for _, name in metrics_of((protocol,)) if name not in ORIENTATION_METRICS)
    names = [find_metric(name, [protocol])[1] for name in metrics or usual]
    sr, hr = _prepare(sr, hr, scale)
    if protocol == "y":
        sr, hr = (luminance(image[..., scale:-scale, scale:-scale]) for image in (sr, hr))

    def value(metric: Metric) -> float:
        # Copies, so that a function that works in place cannot change the next one's score.
        return float(metric.function(sr.clone(), hr.clone())) if min(hr.shape[2:]) >= metric.least_side else math.nan

    with torch.autocast("cpu", enabled=False):
        return {name: value(METRICS[name]) for name in names}


def flip_map(sr: Tensor, hr: Tensor) -> Tensor:
    """FLIP's perceived error of two (3, H, W) images, as (H, W) in [0, 1]."""
    return classic.flip_errors(*_prepare(sr, hr, 1))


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
