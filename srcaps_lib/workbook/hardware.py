"""What this machine can do, and how to get the most from it."""

import ctypes
import os
import platform
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import psutil
import torch

from srcaps_lib.errors import SettingsError, unknown
from srcaps_lib.optimizers import has_fast_bf16

DTYPES = {"float32": torch.float32, "bf16": torch.bfloat16, "float16": torch.float16}
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # glibc's numbers for mallopt.
_OWN_CGROUPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_REUSING = threading.Lock()  # Validation inside training must not switch it off again.


def find_device(name: str = "auto") -> torch.device:
    present = ["cpu"]  # From the slowest to the fastest.
    if torch.backends.mps.is_available():
        present.append("mps")
    present += [f"cuda:{index}" for index in reversed(range(torch.cuda.device_count()))]
    name = {"auto": present[-1], "cuda": "cuda:0", "gpu": "cuda:0"}.get(name, name)
    if name in present:
        return _usable_gpu(name) if name.startswith("cuda") else torch.device(name)
    if re.fullmatch(r"mps|cuda:\d+", name):
        raise SettingsError(f"The device {name!r} is not on this machine. Choices: auto, {', '.join(present)}.")
    raise unknown("device", name, ["auto", "cuda", *present])


def _usable_gpu(name: str) -> torch.device:
    """The driver also lists GPUs that this build of torch cannot use."""
    os.environ.setdefault("CUDNN_CONV_WSCAP_DBG", "4096")  # MiB. Or cuDNN's benchmarks may take all free memory.
    try:
        torch.ones(1, device=name).add(1).item()
    except (RuntimeError, AssertionError) as error:
        raise SettingsError(
            f"The driver lists {name}, but torch {torch.__version__} cannot use it: {str(error).splitlines()[0]} "
            "If it worked until now, a CUDA error has spoilt this process: start it again, and the runs resume. "
            "Otherwise the driver or the GPU is probably too old for this build. Install a torch that suits them "
            "(https://pytorch.org/get-started/locally/), choose another GPU, or set device to cpu."
        ) from None
    return torch.device(name)


def memory_of(device: torch.device) -> int:
    """In bytes. On a CPU it is the machine's, or less where a container or a Slurm job limits it."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limits = [psutil.virtual_memory().total]
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            file = "memory.limit_in_bytes" if controllers else "memory.max"  # Version 1, and version 2.
            folder = Path(group.lstrip("/"))
            found = (_CGROUPS / controllers / each / file for each in (folder, *folder.parents))
            limits += [int(text) for path in found if path.exists() and (text := path.read_text().strip()).isdigit()]
    return min(limits)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def gpu_convolutions(tuned: bool) -> Iterator[None]:
    """Float32 keeps all its bits: by default a GPU rounds it to TF32, which moves an edge loss's gradient by 9%.

    `tuned` has cuDNN time its algorithms for each new shape, which repays only where shapes repeat.
    """
    cudnn: Any = torch.backends.cudnn
    before = cudnn.benchmark, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    # With only the newer switches set, torch's own `cudnn.flags` would raise in users' code.
    cudnn.benchmark, cudnn.allow_tf32 = tuned, False
    try:
        yield
    finally:
        cudnn.allow_tf32 = before[1] == "tf32"  # Reading it raises, once a user has set the newer ones apart.
        cudnn.benchmark, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = before


@contextmanager
def working_on(device: torch.device) -> Iterator[None]:
    """Makes a GPU the current one, since only that one's generator is seeded."""
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        yield


def has_lost_its_gpu() -> bool:
    """After some CUDA errors, every later call in that process fails too."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except torch.AcceleratorError:
        return True
    return False


def best_precision(device: torch.device) -> str:
    if has_fast_bf16(device):
        return "bf16"
    return "float16" if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] == 7 else "float32"


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    threads = "1 thread" if torch.get_num_threads() == 1 else f"{torch.get_num_threads()} threads"
    return f"{platform.machine()} CPU, {threads}" if device.type == "cpu" else device.type


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Have glibc keep freed blocks. By default each large activation is mapped and faulted in anew at every step."""
    if platform.libc_ver()[0] != "glibc" or not _REUSING.acquire(blocking=False):
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:  # The values that glibc's own tuning reaches in a program with large arrays.
        libc.mallopt(_MMAP_MAX, 65536)
        libc.mallopt(_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_TRIM_THRESHOLD, 64 * 2**20)
        libc.malloc_trim(0)
        _REUSING.release()
