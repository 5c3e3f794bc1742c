"""Tests and times the GPU path. It needs no network, and writes outputs/gpu-check.log and .json as it goes."""

import argparse
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import torch

from srcaps_lib import files
from srcaps_lib.workbook import paths, storage
from srcaps_lib.workbook.hardware import device_name, find_device

OUTPUTS = paths.TEMPLATE / "outputs"
USUAL_MINUTES = 8
_SECONDS_TO_SUM_UP = 10


def parts_for(device: str) -> dict[str, list[str]]:
    """Python's arguments for each. What waits for the compiler comes last, so that the rest is sure to be done."""
    marker = "not gpu" if device == "cpu" else "gpu"
    tests = ["-m", "pytest", "-v", "--tb=short", "-p", "no:cacheprovider", "-m", marker, "tests/training/test_gpu.py"]
    figures = ["-m", "benchmarks.gpu_figures"]
    parts = {
        "tests": [*tests, "-k", "not compiled"],
        "step": [*figures, "step", device],
        "demo": [*figures, "demo", device],
        "demo-on-cpu": [*figures, "demo", "cpu"],
        "compiled-step": [*figures, "compiled-step", device],
    }
    if device != "cpu":
        parts["long-study"] = [*figures, "long-study", device]
        parts["compiled-tests"] = [*tests, "-k", "compiled"]
    return parts


def _signal_all(process: subprocess.Popen[str], number: int) -> None:
    """Its workers and compilers too, which would keep the log open."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, number)


def run_part(arguments: list[str], seconds: float, log: Path) -> dict[str, object]:
    """Shows and stores each line as it comes. When time is up, an interrupt first lets pytest explain its failures."""
    began, lines = time.monotonic(), []
    process = subprocess.Popen(
        [sys.executable, "-u", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=paths.TEMPLATE,
        start_new_session=True,
    )
    alarms = [
        threading.Timer(seconds, _signal_all, (process, signal.SIGINT)),
        threading.Timer(seconds + _SECONDS_TO_SUM_UP, _signal_all, (process, signal.SIGKILL)),
    ]
    try:
        for alarm in alarms:
            alarm.start()
        with log.open("a", buffering=1) as file:
            for line in process.stdout:
                print(line, end="", flush=True)
                file.write(line)
                lines.append(line.strip())
        process.wait()
    finally:
        for alarm in alarms:
            alarm.cancel()
        _signal_all(process, signal.SIGKILL)
    spent = time.monotonic() - began
    if process.returncode == 0:
        state = "passed"
    else:
        state = "out of time" if spent >= seconds else "failed"
    return {"state": state, "seconds": round(spent)} | _findings(lines)


def _findings(lines: list[str]) -> dict[str, object]:
    """The figures that a part has printed as JSON, and each test that has ended."""
    found: dict[str, object] = {}
    for line in lines:
        if line.startswith('{"') and line.endswith("}"):
            found |= json.loads(line)
    if tests := [line for line in lines if line.startswith("tests/") and line.endswith("%]")]:
        found["tests"] = tests
    return found


def check(names: list[str] | None = None, minutes: float = USUAL_MINUTES, device: str = "cuda") -> None:
    """Named parts are added to the figures that an earlier check has left."""
    if device == "cuda" and not torch.cuda.device_count():
        print("  No CUDA device.")
        return
    deadline, parts = time.monotonic() + 60 * minutes - _SECONDS_TO_SUM_UP, parts_for(device)
    path, log = OUTPUTS / "gpu-check.json", OUTPUTS / "gpu-check.log"
    figures = storage.read_json(path) if names and path.exists() else {}
    if not figures:
        files.write_file(log, "")
    hardware = {"device": device_name(find_device(device)), "torch": torch.__version__}
    names = names or list(parts)
    figures |= {name: {"state": "not reached"} for name in names}
    storage.write_json(path, figures)
    for name in names:
        if (seconds := deadline - time.monotonic()) > 0:
            print(f"\n== {name}", flush=True)
            figures[name] = hardware | run_part(parts[name], seconds, log)
            storage.write_json(path, figures)
    print("", *(f"{name}: {figures[name]['state']}" for name in names), sep="\n")
    if left := [name for name in names if figures[name]["state"] != "passed"]:
        sys.exit(f"{log} has the details. To repeat those parts: python -m benchmarks.gpu {' '.join(left)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu")
    parser.add_argument("names", nargs="*", help=", ".join(parts_for("cuda")))
    parser.add_argument("--minutes", type=float, default=USUAL_MINUTES, help="for all parts together")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu tries the check itself")
    given = parser.parse_args()
    if unknown := set(given.names) - set(parts_for(given.device)):
        parser.error(f"unknown: {', '.join(unknown)}")
    check(given.names, given.minutes, given.device)
