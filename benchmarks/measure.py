"""Timing and memory on Linux."""

import multiprocessing
import re
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any


def seconds(action: Callable[[], object], repeats: int = 3, warm_up: int = 1) -> float:
    """The best time of `action`: on a shared machine, noise only ever adds."""
    times = []
    for _ in range(warm_up + repeats):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return min(times[warm_up:])


def gigabytes(field: str = "VmHWM") -> float:
    """A field of this process's status: by default its peak resident memory."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


def isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a fresh process, so that peak memory and allocator state are its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def notebook_seconds(name: str, /, **parameters: object) -> float:
    command = [Path(sys.executable).with_name("papermill"), f"notebooks/{name}.ipynb", "executed.ipynb"]
    command += [word for key, value in parameters.items() for word in ("-p", key, str(value))]
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True), repeats=1, warm_up=0)


def show(label: str, figure: str, target: str = "") -> None:
    line = f"  {label:<58} {figure:<33}"
    print(f"{line} target: {target}" if target else line, flush=True)
