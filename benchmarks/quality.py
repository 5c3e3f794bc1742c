"""Scores that the defaults must reach. SRCAPS_DATA names a folder that holds Set5, Set14 and Urban12."""

import os
from pathlib import Path

import pandas as pd

from benchmarks.measure import notebook_seconds, show
from srcaps_lib import ablate
from srcaps_lib.data.splits import load_tests
from srcaps_lib.metrics import score
from srcaps_lib.upscale import load_model, upscale


def _sets(*names: str) -> list[str]:
    if "SRCAPS_DATA" not in os.environ:
        print("  SRCAPS_DATA is not set, so the built-in pictures stand in and the targets do not apply.")
        return ["builtin_test"]
    return [str(Path(os.environ["SRCAPS_DATA"], name)) for name in names]


def quick() -> None:
    show("the demo", f"{notebook_seconds('ablation', loss='sobel_l1'):.0f} s")
    demo = ablate(loss="sobel_l1").summary.iloc[2]
    radius = demo.difference_high - demo.difference
    show("its effect, with the 95% interval", f"{demo.difference:+.3f} ± {radius:.3f} dB", "± 0.06")
    bicubic, control, _ = ablate(loss="sobel_l1", test_data=_sets("Set5"), metrics="psnr").summary["mean"][:3]
    show("its control on Set5", f"{control:.2f} dB (bicubic {bicubic:.2f})", "29.9 dB")
    for test_data in ("builtin_test", *_sets("Set5")):
        row = ablate(loss="adaptive", test_data=test_data, metrics="psnr").summary.iloc[2]
        figure = f"{row.difference:+.3f} ± {row.difference_high - row.difference:.3f} dB"
        show(f"the adaptive loss less L1, on {row.dataset}", figure, "over -0.15")


def precision() -> None:
    arms = {"control": {"precision": "float32"}, "bf16": {"precision": "bf16"}}
    row = ablate(arms=arms, compile=True, test_data=_sets("Set5"), metrics="psnr").summary.iloc[2]
    figure = f"{row.difference:+.3f} ± {row.difference_high - row.difference:.3f} dB"
    show("bf16 less float32 training, compiled, on Set5", figure, "within 0.05 dB")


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
