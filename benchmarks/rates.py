"""How far each default rate is from the best. `python -m benchmarks.rates STEPS` writes a table to docs/findings."""

import os
import shutil
import sys
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from spandrel.architectures.SAFMN import SAFMN
from spandrel.architectures.SwinIR import SwinIR

from benchmarks.measure import show
from benchmarks.workloads import data
from srcaps_lib import files, train
from srcaps_lib.models import MODELS
from srcaps_lib.workbook import storage
from srcaps_lib.workbook.runs import Run
from srcaps_lib.workbook.runs.run import TUNING_SEED
from srcaps_lib.workbook.settings import read_request
from srcaps_lib.workbook.studies.defaults import LONGEST_TRIAL, settle
from srcaps_lib.workbook.studies.designs import studies_of
from srcaps_lib.workbook.studies.planning import plan_for
from srcaps_lib.workbook.workers.completion import complete

_NETWORKS: dict[str, dict[str, Any]] = {
    **{model: {"model": model} for model in ("srcaps", "edsr", "rdn", "rcan", "wdsr", "srcnn")},
    "deep edsr": {"model": "edsr", "blocks": 16},
    "wide edsr": {"model": "edsr", "features": 64, "blocks": 4},
    "deep srcaps": {"model": "srcaps", "features": 16, "blocks": 8},
    "wide wdsr": {"model": "wdsr", "features": 64, "blocks": 3},
    "swinir": {"model": "swinir"},
    "safmn": {"model": "safmn"},
}
_AT_LENGTH = ("srcaps", "edsr", "deep edsr")
_PATCH_SIZES = {4: 60, 2: 32}


def _register_others_networks() -> None:
    shape = {"embed_dim": 32, "depths": [2], "num_heads": [2], "window_size": 8, "mlp_ratio": 2, "img_size": 16}
    MODELS["swinir"] = lambda scale: SwinIR(upscale=scale, upsampler="pixelshuffledirect", **shape)
    MODELS["safmn"] = partial(SAFMN, dim=36, n_blocks=4)


def _scores_by_rate(settings: dict[str, Any]) -> tuple[float, dict[float, float]]:
    """The default rate, and the PSNR on Set5 at each rate that was tried, or else at half and twice the default."""
    studies = studies_of("train", read_request(settings, "train"))
    plan = plan_for(studies)
    (settled,) = settle(studies, plan, lambda jobs: {label: complete(job) for label, job in jobs.items()})
    (arm,) = settled.study.arms.values()
    default = plan.job(arm, TUNING_SEED).recipe.budget.learning_rate
    tried = [rate for tuning in settled.rate_trials.values() if arm.steps <= LONGEST_TRIAL for rate in tuning.curve]
    scores = {}
    for rate in tried or (default / 2, default, 2 * default):
        outcome = complete(plan.job(arm.changed(learning_rate=rate), TUNING_SEED))
        scores[rate] = float("nan") if isinstance(outcome, str) else outcome.value.mean()
    return default, scores


def from_scratch(steps: int = 600) -> None:
    """The rate is chosen on the built-in validation pictures, and only then judged on Set5."""
    _register_others_networks()
    shared = {"train_data": [data("T91"), data("BSDS200")], "exclude": "302003.jpg", "test_data": data("Set5")}
    shared |= {"steps": steps, "protocols": "y", "metrics": "psnr", "validations": 1}
    rows = []
    for scale, name in product(_PATCH_SIZES, _NETWORKS) if steps <= LONGEST_TRIAL else product([4], _AT_LENGTH):
        default, scores = _scores_by_rate(
            shared | _NETWORKS[name] | {"scale": scale, "patch_size": _PATCH_SIZES[scale]}
        )
        rows += [(name, scale, steps, rate, rate == default, round(psnr, 3)) for rate, psnr in scores.items()]
        table = pd.DataFrame(rows, columns=["network", "scale", "steps", "learning_rate", "is_default", "psnr"])
        storage.write_csv(files.resolve(f"docs/findings/rates-{steps}.csv"), table)
        gap = pd.Series(scores).max() - scores[default]
        show(
            f"{name}, x{scale}, {steps:,} steps, at {default:g}", f"{scores[default]:.3f} dB, {gap:.3f} under the best"
        )


_FROM_T91 = ["t1", "t19", "t35", "t43", "t54", "t60", "t8", "tt19"]


def _gather_pictures() -> None:
    Path("validation").mkdir()
    for name in _FROM_T91:
        shutil.copy(next(Path(os.environ["SRCAPS_DATA"], "T91").rglob(f"{name}.bmp")), "validation")


def _show(label: str, **settings: Any) -> None:
    report = train(validation_data="validation", validations=1, protocols="y", metrics="psnr", **settings)
    run = Run(report.runs[0])
    first, last = run.history.validation_psnr.dropna()
    show(f"{label} at {run.config.recipe.budget.learning_rate:g}", f"from {first:.3f} to {last:.3f} dB")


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


if __name__ == "__main__":
    from_scratch(int(sys.argv[1]))
