"""Scores that the defaults reach. SRCAPS_DATA names a folder that holds Set5, Set14 and Urban12."""

import os
from pathlib import Path

import pandas as pd

from benchmarks.measure import show
from benchmarks.shipped import flat_errors
from srcaps_lib import ablate, evaluate
from srcaps_lib.metrics import score
from srcaps_lib.upscale import load_model, upscale
from srcaps_lib.workbook.data.splits import load_tests
from srcaps_lib.workbook.paths import SHIPPED_MODELS


def _sets(*names: str) -> list[str]:
    if "SRCAPS_DATA" not in os.environ:
        print("  SRCAPS_DATA is not set, so the built-in pictures stand in.")
        return ["builtin_test"]
    return [str(Path(os.environ["SRCAPS_DATA"], name)) for name in names]


def quick() -> None:
    demo = ablate(loss="sobel_l1").summary.iloc[2]
    radius = demo.difference_high - demo.difference
    show("the demo's effect, with the 95% interval", f"{demo.difference:+.3f} ± {radius:.3f} dB")
    bicubic, control, _ = ablate(loss="sobel_l1", test_data=_sets("Set5"), metrics="psnr").summary["mean"][:3]
    show("its control on Set5", f"{control:.2f} dB (bicubic {bicubic:.2f})")
    for test_data in ("builtin_test", *_sets("Set5")):
        row = ablate(loss="adaptive", test_data=test_data, metrics="psnr").summary.iloc[2]
        figure = f"{row.difference:+.3f} ± {row.difference_high - row.difference:.3f} dB"
        show(f"the adaptive loss less L1, on {row.dataset}", figure)


def precision() -> None:
    arms = {"control": {"precision": "float32"}, "bf16": {"precision": "bf16"}}
    row = ablate(arms=arms, compile=True, test_data=_sets("Set5"), metrics="psnr").summary.iloc[2]
    figure = f"{row.difference:+.3f} ± {row.difference_high - row.difference:.3f} dB"
    show("bf16 less float32 training, compiled, on Set5", figure)


def _scores(method: str, degradation: str, *sets: str) -> pd.DataFrame:
    found = evaluate(
        methods=method, test_data=_sets(*sets), test_degradation=degradation, metrics="psnr,ssim", protocols="y"
    )
    return found.summary.pivot(index="dataset", columns="metric", values="mean")


def shipped() -> None:
    for name in SHIPPED_MODELS:
        for row in _scores(name, "none", "Set5", "Set14", "Urban12").itertuples():
            show(f"{name} on {row.Index}", f"{row.psnr:.3f} dB / {row.ssim:.4f}")
        errors = flat_errors(name, 1000, seed=1)[1].round()
        figure = f"{(errors <= 3).sum()} within 3 levels, all within {errors.max():.0f}"
        show(f"{name} on {len(errors)} flat colours", figure)
    for quality in (90, 75, 50, 30):
        figures = (_scores(name, f"jpeg={quality}", "Set5").psnr.item() for name in ("bicubic", *SHIPPED_MODELS))
        show(
            f"Set5 at JPEG {quality}: bicubic, pretrained, photo",
            ", ".join(f"{x:.2f}" for x in figures),
        )
    (images,) = load_tests(_sets("Set5"), 4, Path("cache").resolve())
    for options in {"precision": "bf16"}, {"ensemble": True}:
        model, pairs = load_model(), map(images.pair, images.entries)
        scores = pd.DataFrame(score(upscale(model, lr, **options), hr, metrics=("psnr",)) for lr, hr in pairs)
        show(f"pretrained on {images.name} {options}", f"{scores.psnr.mean():.3f} dB")
