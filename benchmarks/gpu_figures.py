"""The figures of the GPU check. Each is measured in a process of its own, and printed as a line of JSON."""

import json
import sys
import tempfile
import time
from contextlib import chdir
from functools import partial

import torch

from benchmarks.measure import seconds
from benchmarks.steps import prepared
from srcaps_lib import ablate
from srcaps_lib.base.hardware import best_precision, describe, find_device

PAPER_STEPS, TIMED_SECONDS = 100_000, 10


def paper_step(device: str, compiled: bool, **changes: object) -> dict[str, object]:
    """The paper's network, batch and loss."""
    precision, began = best_precision(find_device(device)), time.perf_counter()
    paper = {"device": device, "precision": precision, "batch_size": 16, "compile": compiled}
    stepper, patches = prepared("srcaps", "adaptive", **paper | changes)

    def run(steps: int) -> None:
        for step in range(steps):
            loss = stepper.step(step, *patches.batch(step))
        assert loss.isfinite().all()  # Reading it waits for the device.

    run(5)  # CUDA graphs are recorded in the first steps.
    start_up, steps = time.perf_counter() - began, int(TIMED_SECONDS / seconds(lambda: run(1), 1)) + 1
    step = seconds(lambda: run(steps), repeats=1, warm_up=0) / steps
    if stepper.compile_failure:
        sys.exit(f"Compiling failed: {stepper.compile_failure}")
    return {
        "precision": precision,
        "start_up_seconds": round(start_up, 1),
        "step_milliseconds": round(1000 * step, 2),
        "paper_schedule_minutes": round(step * PAPER_STEPS / 60, 1),
        "peak_gigabytes": round(torch.cuda.max_memory_allocated() / 1e9, 2),
    }


def demo(device: str, **changes: object) -> dict[str, object]:
    """The study of `make demo`, up to its verdict."""
    began = time.perf_counter()
    report = ablate(loss="sobel_l1", device=device, **changes)
    report.raise_for_failures()
    return {
        "device": describe(find_device(device)),
        "study_seconds": round(time.perf_counter() - began, 1),
        "finding": report.finding,
    }


FIGURES = {
    "step": partial(paper_step, compiled=False),
    "compiled-step": partial(paper_step, compiled=True),
    "demo": demo,
}

if __name__ == "__main__":
    name, device = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        print(json.dumps(FIGURES[name](device)))
