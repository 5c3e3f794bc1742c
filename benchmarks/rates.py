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
from srcaps_lib.workbook.settings.kinds import CONTROL
from srcaps_lib.workbook.studies.defaults import LONGEST_TRIAL, settle
from srcaps_lib.workbook.studies.designs import studies_of
from srcaps_lib.workbook.studies.planning import plan_for
from srcaps_lib.workbook.workers.pool import open_workers

_OURS: dict[str, dict[str, Any]] = {
    **{model: {"model": model} for model in ("srcaps", "edsr", "rdn", "rcan", "wdsr", "srcnn")},
    "deep edsr": {"model": "edsr", "blocks": 16},
    "wide edsr": {"model": "edsr", "features": 64, "blocks": 4},
    "deep srcaps": {"model": "srcaps", "features": 16, "blocks": 8},
    "wide wdsr": {"model": "wdsr", "features": 64, "blocks": 3},
}
_OTHERS = {model: {"model": model} for model in ("swinir", "safmn")}
_AT_LENGTH = {name: _OURS[name] for name in ("srcaps", "edsr", "deep edsr")}
_PATCH_SIZES = {4: 60, 2: 32}


def _register_others_networks() -> None:
    shape = {"embed_dim": 32, "depths": [2], "num_heads": [2], "window_size": 8, "mlp_ratio": 2, "img_size": 16}
    MODELS["swinir"] = lambda scale: SwinIR(upscale=scale, upsampler="pixelshuffledirect", **shape)
    MODELS["safmn"] = partial(SAFMN, dim=36, n_blocks=4)


def _scores_by_rate(networks: dict[str, dict[str, Any]], shared: dict[str, Any]) -> pd.DataFrame:
    """The PSNR on Set5 at each rate that was tried, or else at the default rate, half of it and twice it."""
    first, *others = networks
    arms = {CONTROL: networks[first]} | {name: networks[name] for name in others}
    studies = studies_of("ablation", read_request(shared | {"arms": arms}, "ablation"))
    plan, rows, jobs = plan_for(studies), [], {}
    with open_workers(plan.settings, plan.capacity) as workers:
        (settled,) = settle(studies, plan, workers.complete)
        for name, (label, arm) in zip(networks, settled.study.arms.items(), strict=True):
            default = plan.job(arm, TUNING_SEED).recipe.budget.learning_rate
            trials = settled.rate_trials.get(label) if arm.steps <= LONGEST_TRIAL else None
            for rate in trials.curve if trials else (default / 2, default, 2 * default):
                rows.append((name, arm.scale, arm.steps, rate, rate == default))
                jobs[f"{name} at {rate:g}"] = plan.job(arm.changed(learning_rate=rate), TUNING_SEED)
        outcomes = workers.complete(jobs)
    scores = [None if isinstance(outcomes[label], str) else outcomes[label].value.mean() for label in jobs]
    return pd.DataFrame(rows, columns=["network", "scale", "steps", "learning_rate", "is_default"]).assign(psnr=scores)


def from_scratch(steps: int = 600) -> None:
    """The rate is chosen on the built-in validation pictures, and only then judged on Set5."""
    _register_others_networks()
    shared = {"train_data": [data("T91"), data("BSDS200")], "exclude": "302003.jpg", "test_data": data("Set5")}
    shared |= {"steps": steps, "protocols": "y", "metrics": "psnr", "validations": 1, "compile": False}
    tables = []
    # Others' networks go apart, since one that cannot begin as an interpolator makes all begin at random.
    for scale, networks in product(_PATCH_SIZES, (_OURS, _OTHERS)) if steps <= LONGEST_TRIAL else [(4, _AT_LENGTH)]:
        tables.append(_scores_by_rate(networks, shared | {"scale": scale, "patch_size": _PATCH_SIZES[scale]}))
        storage.write_csv(files.resolve(f"docs/findings/rates-{steps}.csv"), pd.concat(tables).round({"psnr": 3}))
        for name, rows in tables[-1].groupby("network", sort=False):
            (default,) = rows[rows.is_default].itertuples()
            show(
                f"{name}, x{scale}, {steps:,} steps, at {default.learning_rate:g}",
                f"{default.psnr:.3f} dB, {rows.psnr.max() - default.psnr:.3f} under the best",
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
