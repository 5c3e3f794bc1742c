"""How far each default rate is from the best of those around it. Every score is on validation pictures."""

import os
import shutil
from functools import partial
from pathlib import Path
from typing import Any

from spandrel.architectures.Compact import Compact
from spandrel.architectures.SAFMN import SAFMN

from benchmarks.measure import show
from srcaps_lib import train
from srcaps_lib.models import MODELS
from srcaps_lib.workbook.runs import Run

_FROM_T91 = ["t1", "t19", "t35", "t43", "t54", "t60", "t8", "tt19"]
_SHORT = {"steps": 300, "batch_size": 4, "patch_size": 64}
_HALF_AND_TWICE = (2.5e-3, 1e-2)
# Each network's settings, and the rates that it tries beside its default.
_NETWORKS: dict[str, tuple[dict[str, Any], tuple[float, ...]]] = {
    **{f"{model}, small": ({"model": model}, _HALF_AND_TWICE) for model in ("srcaps", "edsr", "rdn", "rcan", "wdsr")},
    "srcnn": ({"model": "srcnn"}, (2e-3, 1e-2)),
    "SAFMN": ({"model": "safmn"}, (2e-3, 1e-2)),
    "Compact": ({"model": "compact"}, (1e-3, 2e-3, 5e-3, 8e-3)),
    "edsr, 48 x 12": ({"model": "edsr", "features": 48, "blocks": 12}, (1.8e-3,)),
    "srcaps, 64 x 4 x 3": ({"features": 64, "blocks": 4, "layers": 3, "capsules": 2}, (1e-3, 2e-3, 5e-3)),
    "edsr, paper": ({"model": "edsr", "size": "paper"}, (1e-3, 2e-3, 5e-3)),
    "wdsr, paper": ({"model": "wdsr", "size": "paper"}, (1e-3, 2e-3, 5e-3)),
    "rcan, paper": ({"model": "rcan", "size": "paper"}, (5e-4, 1.8e-3)),
    "srcaps, paper": ({"size": "paper"}, (5e-4,)),
    "rdn, paper": ({"model": "rdn", "size": "paper"}, (5e-4, 1.3e-3)),
}


def _gather_pictures() -> None:
    Path("validation").mkdir()
    for name in _FROM_T91:
        shutil.copy(next(Path(os.environ["SRCAPS_DATA"], "T91").rglob(f"{name}.bmp")), "validation")


def _show(label: str, **settings: Any) -> None:
    report = train(validation_data="validation", validations=1, protocols="y", metrics="psnr", **settings)
    run = Run(report.runs[0])
    first, last = run.history.validation_psnr.dropna()
    show(f"{label} at {run.config.recipe.budget.learning_rate:g}", f"from {first:.3f} to {last:.3f} dB")


def from_scratch() -> None:
    _gather_pictures()
    MODELS.update(safmn=partial(SAFMN, dim=36), compact=Compact)
    for name, (settings, rates) in _NETWORKS.items():
        for rate in (None, *rates):
            _show(name if rate else f"{name}, default", **_SHORT | settings, learning_rate=rate, precision="bf16")


def fine_tuning() -> None:
    _gather_pictures()
    weights = Path(os.environ["SRCAPS_DATA"], "weights")
    for name, steps in (("DITN_Real_x4.pth", 100), ("DCTLSA_x4.pt", 100), ("DCTLSA_x4.pt", 600)):
        _show(f"{name}, {steps} steps", start=weights / name, steps=steps, precision="float32")
    for rate in (None, 2e-5):
        _show("pretrained on JPEG", start="pretrained", degradation="jpeg=50", steps=300, learning_rate=rate)


def standard() -> None:
    _gather_pictures()
    for steps, augmentation in ((3000, "colours"), (3000, "none"), (1200, "none")):
        _show(f"{steps} steps, augmentation {augmentation}", preset="standard", steps=steps, augmentation=augmentation)
