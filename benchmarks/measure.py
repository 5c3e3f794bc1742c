"""Timing and memory on Linux."""

import multiprocessing
import re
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


def show(label: str, figure: str) -> None:
    print(f"  {label:<58} {figure}", flush=True)
