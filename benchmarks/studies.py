"""What a study costs beyond its training."""

import os
import time
from pathlib import Path

from benchmarks.measure import isolated, notebook_seconds, show
from srcaps_lib.config import load_settings
from srcaps_lib.experiments.designs import plan_ablation
from srcaps_lib.experiments.study import complete
from srcaps_lib.runs import Run
from srcaps_lib.training import cluster
from srcaps_lib.training.job import Job


def smoke() -> None:
    total = notebook_seconds("ablation", preset="smoke", loss="sobel_l1")
    training = sum(run.training_seconds for run in Run.all_in(Path("outputs")))
    show("a smoke ablation's fixed costs", f"{total - training:.1f} s", "20 s")


def _timed(job: Job) -> tuple[float, float]:
    began = time.time()
    if isinstance(outcome := complete(job), str):
        raise RuntimeError(outcome)
    return began, time.time()


def _spread(workers: int) -> tuple[float, float]:
    settings = load_settings(steps=60, seeds=4, workers=workers, protocols="y", validations=1)
    spans = sorted(span for _, span in cluster.spread(_timed, plan_ablation(settings).jobs, settings, lambda *_: None))
    # From when all workers have started until the first has no work left, time outside a run is spent on Ray.
    first, last = spans[workers - 1][0], sorted(end for _, end in spans)[-workers]
    busy = sum(max(min(end, last) - max(began, first), 0) for began, end in spans)
    return workers * (last - first) / busy - 1, sum(end - began for began, end in spans) / len(spans)


def spreading() -> None:
    if not os.environ.get("SRCAPS_LOOPBACK_ONLY"):
        print("  Needs a loopback-only namespace, as under `make bench`.")
        return
    overhead, run_seconds = isolated(_spread, 2)
    show(f"8 runs of {run_seconds:.0f} s on 2 workers, time beyond the runs", f"{overhead:.1%}", "10%")
