"""The figures of the GPU check. Each is measured in a process of its own, and printed as a line of JSON."""

import json
import sys
import tempfile
import time
from contextlib import chdir, suppress
from functools import partial

import torch

from srcaps_lib import ablate
from srcaps_lib.workbook import runs
from srcaps_lib.workbook.hardware import device_name, find_device
from srcaps_lib.workbook.settings import read_request
from srcaps_lib.workbook.studies.designs import studies_of
from srcaps_lib.workbook.studies.planning import plan_for
from srcaps_lib.workbook.training.running import train

PAPER_STEPS, FIRST_TIMED_STEP, TIMED_STEPS = 100_000, 10, 100


class _Enough(Exception):
    pass


def paper_step(device: str, compiled: bool, **changes: object) -> dict[str, object]:
    """The first steps of the `paper` preset with the paper's loss, on the built-in pictures."""
    pictures = {"train_data": "builtin_train", "validation_data": "builtin_smoke", "test_data": "builtin_smoke"}
    request = read_request(
        {"preset": "paper", "loss": "adaptive", "device": device, "compile": compiled} | pictures | changes
    )
    began, times = time.perf_counter(), []
    job = plan_for(studies_of("train", request)).job(request.settings, 0)

    def observe(step: int, history: object) -> None:
        if step in (FIRST_TIMED_STEP, FIRST_TIMED_STEP + TIMED_STEPS):
            torch.get_device_module(device).synchronize()
            times.append(time.perf_counter())
        if len(times) == 2:
            raise _Enough

    with runs.locked(job.run.folder), suppress(_Enough):
        train(job, observe)
    if failure := job.run.provenance.get("compile_failure"):
        sys.exit(f"Compiling failed: {failure}")
    step = (times[1] - times[0]) / TIMED_STEPS
    return {
        "precision": job.recipe.budget.precision,
        "start_up_seconds": round(times[0] - began, 1),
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
        "device": device_name(find_device(device)),
        "study_seconds": round(time.perf_counter() - began, 1),
        "finding": report.finding,
    }


FIGURES = {
    "step": partial(paper_step, compiled=False),
    "compiled-step": partial(paper_step, compiled=True),
    "demo": demo,
    "long-study": partial(demo, steps=9600),
}

if __name__ == "__main__":
    name, device = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        print(json.dumps(FIGURES[name](device)))
