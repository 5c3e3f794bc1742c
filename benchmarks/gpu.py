"""Tests and times the GPU path, with no network, and writes outputs/gpu-check.json as it goes."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import chdir

import torch

from benchmarks.measure import seconds, show
from benchmarks.steps import prepared
from srcaps_lib.base import files, workbook
from srcaps_lib.base.hardware import best_precision, describe, find_device

PAPER_STEPS, TIMED_SECONDS = 100_000, 10
# Each part is a process of its own that is stopped after this long, so the whole stays under 8 minutes.
TEST_SECONDS, STEP_SECONDS = 220, {"false": 60, "true": 170}


def time_steps(compiled: str, device: str, **changes: object) -> dict[str, object]:
    """The paper's network, batch and loss."""
    torch.backends.cudnn.benchmark = True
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
    return {
        "precision": precision,
        "start_up_seconds": round(start_up, 1),
        "step_milliseconds": round(1000 * step, 2),
        "paper_schedule_minutes": round(step * PAPER_STEPS / 60, 1),
        "peak_gigabytes": round(torch.cuda.max_memory_allocated() / 1e9, 2),
        "compile_failure": stepper.compile_failure,
    }


def _outcome(limit: float, *words: str) -> tuple[bool, str]:
    try:
        done = subprocess.run(
            [sys.executable, *words], capture_output=True, text=True, timeout=limit, cwd=workbook.TEMPLATE
        )
    except subprocess.TimeoutExpired:
        return False, f"stopped after {limit} s"
    output = done.stdout.strip() or done.stderr.strip()
    return done.returncode == 0, output[-4000:] if done.returncode else output.splitlines()[-1]


def check(device: str = "cuda") -> None:
    if device == "cuda" and not torch.cuda.device_count():
        print("  No CUDA device.")
        return
    figures: dict[str, object] = {"device": describe(find_device(device)), "torch": torch.__version__}
    parts = {"tests": (TEST_SECONDS, "-m", "pytest", "-q", "--tb=short", "-m", "gpu", "tests/training/test_gpu.py")}
    parts |= {f"compile {on}": (limit, "-m", "benchmarks.gpu", on, device) for on, limit in STEP_SECONDS.items()}
    passed = []
    for name, command in parts.items():
        succeeded, text = _outcome(*command)
        figures[name] = json.loads(text) if succeeded and name != "tests" else text
        passed.append(succeeded)
        show(name, text)
        files.write_json(workbook.TEMPLATE / "outputs/gpu-check.json", figures)
    if not all(passed):
        sys.exit("Part of the GPU path failed. outputs/gpu-check.json has the details.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        print(json.dumps(time_steps(*sys.argv[1:])))
