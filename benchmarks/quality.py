"""Scores that the defaults must reach. SRCAPS_DATA names a folder that holds Set5, Set14 and Urban12."""

import os
import statistics
from pathlib import Path

import pandas as pd

from benchmarks.measure import notebook_seconds, show
from srcaps_lib.config import load_settings
from srcaps_lib.data.splits import load_tests
from srcaps_lib.experiments.designs import plan_training, run_study
from srcaps_lib.metrics import score
from srcaps_lib.upscale import load_model, upscale


def _sets(*names: str) -> list[str]:
    if "SRCAPS_DATA" not in os.environ:
        print("  SRCAPS_DATA is not set, so the built-in pictures stand in and the targets do not apply.")
        return ["builtin_test"]
    return [str(Path(os.environ["SRCAPS_DATA"], name)) for name in names]


def quick() -> None:
    minutes = notebook_seconds("ablation", loss="sobel_l1") / 60
    show("the headline ablation", f"{minutes:.1f} min", "6 min")
    notebook_seconds("ablation", loss="sobel_l1", test_data=_sets("Set5")[0], protocols="y", name="scored")
    bicubic, control = pd.read_csv("outputs/reports/scored/summary.csv")["mean"][:2]
    show("its control on Set5, 3 seeds", f"{control:.2f} dB (bicubic {bicubic:.2f})", "29.3 dB")


def precision() -> None:
    means, test_data = {}, _sets("Set5")
    for name, choices in {"float32": {"compile": False}, "bf16": {"compile": True}}.items():
        plans = (
            plan_training(load_settings(seed=seed, precision=name, test_data=test_data, protocols="y", **choices))
            for seed in range(3)
        )
        means[name] = [run_study(plan).effects["mean"].iloc[0] for plan in plans]
    gaps = [tuned - plain for plain, tuned in zip(*means.values(), strict=True)]
    figure = f"{statistics.mean(gaps):+.3f} dB ({', '.join(f'{gap:+.2f}' for gap in gaps)})"
    show("compiled bf16 less float32 training, Set5, 3 seeds", figure, "within 0.05 dB")


def pretrained() -> None:
    model = load_model()
    for images in load_tests(_sets("Set5", "Set14", "Urban12"), 4, Path("cache").resolve()):
        for options in [{}, {"precision": "bf16"}, {"ensemble": True}][: 3 if len(images) <= 5 else 2]:
            pairs = map(images.pair, images.entries)
            scores = pd.DataFrame(
                score(upscale(model, lr, **options), hr, metrics=("psnr", "ssim")) for lr, hr in pairs
            )
            target = (
                "at most 0.02 dB lower"
                if "precision" in options
                else "31.5 dB" * (images.name == "Set5" and not options)
            )
            show(f"{images.name} {options or ''}", f"{scores.psnr.mean():.3f} dB / {scores.ssim.mean():.4f}", target)
