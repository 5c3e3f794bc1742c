"""The metrics by name, and an output's scores under the literature's protocol (`y`) or the paper's (`rgb`)."""

import math
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from srcaps_lib.errors import DataError, SettingsError, choose
from srcaps_lib.images import perceptual
from srcaps_lib.images.filters import luminance
from srcaps_lib.images.resizing import crop_to_multiple
from srcaps_lib.images.ssim import WINDOW
from srcaps_lib.images.strips import by_strips
from srcaps_lib.metrics import classic
from srcaps_lib.metrics.flip import flip_errors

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
    uses_device: bool = False  # Whether it gets its images on the GPU, where there is one.


_rising = partial(Metric, higher_is_better=True)
_decibels = partial(_rising, unit="dB", margin=0.05)
_on_edges = partial(_decibels, protocols=("y",))
_on_vgg = partial(Metric, higher_is_better=False, protocols=("rgb",), least_side=16, by_default=False, uses_device=True)


def _by_piq(function: str, sr: Tensor, hr: Tensor) -> Tensor:
    import piq  # Only here, since it brings torchvision with it.

    return getattr(piq, function)(sr, hr, data_range=1.0)


def _from_piq(function: str, label: str, **facts: Any) -> Metric:
    """One of piq's functions at its defaults. Each takes RGB, and finds the luminance as its authors did."""
    return Metric(partial(_by_piq, function), label=label, protocols=("rgb",), by_default=False, **facts)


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
    "lpips": _on_vgg(perceptual.lpips, label="LPIPS-VGG"),
    "dists": _on_vgg(perceptual.dists, label="DISTS"),
    "fsim": _from_piq("fsim", "FSIMc", higher_is_better=True, least_side=8),
    "gmsd": _from_piq("gmsd", "GMSD", higher_is_better=False, least_side=4),
    "haarpsi": _from_piq("haarpsi", "HaarPSI", higher_is_better=True, least_side=16),
    "vif": _from_piq("vif_p", "VIFp", higher_is_better=True, least_side=41),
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

    with torch.autocast("cpu", enabled=False):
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
