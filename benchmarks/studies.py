"""What a study costs beyond its training, and what it gains from workers."""

import time
from pathlib import Path

from benchmarks.measure import gigabytes, isolated, notebook_seconds, show
from srcaps_lib import ablate, train
from srcaps_lib.runs.finding import all_runs


def smoke() -> None:
    total = notebook_seconds("ablation", preset="smoke", loss="sobel_l1")
    training = sum(run.training_seconds for run in all_runs(Path("outputs")))
    show("a smoke ablation's fixed costs", f"{total - training:.1f} s", "20 s")


def _study_seconds(workers: int | None) -> float:
    began = time.perf_counter()
    ablate(loss="sobel_l1", workers=workers, output_dir=f"on-{workers}").raise_for_failures()
    return time.perf_counter() - began


def workers() -> None:
    alone, together = (isolated(_study_seconds, count) for count in (1, None))
    figure = f"{together:.0f} s against {alone:.0f} s: {alone / together:.2f}x"
    show("the headline study on all cores, against one run at a time", figure, "1.4x on 2 cores")


def _foreseen_and_used(parameters: dict[str, object]) -> tuple[float, float, float, float]:
    (foreseen,) = train(**parameters, dry_run=True).summary.itertuples()
    began = time.perf_counter()
    train(**parameters)
    return foreseen.seconds, time.perf_counter() - began, foreseen.gigabytes, gigabytes()


def forecast() -> None:
    paper = {"size": "paper", "steps": 4, "batch_size": 4, "patch_size": 128, "validations": 1, "preset": "smoke"}
    for name, parameters in {"quick": {}, "paper size": paper, "in float32": paper | {"precision": "float32"}}.items():
        figure = "{:.0f} s for {:.0f}; {:.1f} GB for {:.1f}".format(*isolated(_foreseen_and_used, parameters))
        show(f"a dry run's estimates against the run: {name}", figure)
