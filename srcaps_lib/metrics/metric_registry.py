"""The metrics by name, and what a verdict must know about each."""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from functools import partial

from torch import Tensor

from srcaps_lib.base.errors import SettingsError, choose
from srcaps_lib.images import perceptual
from srcaps_lib.images.ssim import WINDOW
from srcaps_lib.metrics import classic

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
        perceptual.lpips,
        label="LPIPS-VGG",
        higher_is_better=False,
        protocols=("rgb",),
        least_side=16,
        by_default=False,
        uses_device=True,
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
