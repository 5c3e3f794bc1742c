"""How many runs train at once on this machine, and with what."""

import math
from dataclasses import dataclass

import loky
import torch

from srcaps_lib.workbook.hardware import find_device, memory_of
from srcaps_lib.workbook.settings import Settings

_USABLE_MEMORY = 0.8
# Multiply-adds. Under this, a GPU computes a step in less time than one core takes to launch its kernels.
_SMALL_STEP = 2e10
_MOST_ON_ONE_GPU = 8
_HOST_MEMORY_OF_A_GPU_WORKER = 3e9  # Bytes, with CUDA's libraries.


def _fitting(device: torch.device, memory: float) -> int:
    return int(_USABLE_MEMORY * memory_of(device) // memory)


@dataclass(frozen=True)
class Capacity:
    """It ignores which runs are finished, so that a resumed study rounds alike."""

    workers: int
    threads: int
    devices: tuple[str, ...]  # Workers take them in turn.

    @classmethod
    def for_study(cls, settings: Settings, runs: int, run_memory: float, step_size: float = math.inf) -> "Capacity":
        """`run_memory` is in bytes on the device, and `step_size` in multiply-adds. Both are the largest run's."""
        cores = min(torch.get_num_threads(), loky.cpu_count())
        if settings.ray_address:
            return cls(settings.workers or runs, cores, (settings.device,))
        device = find_device(settings.device)
        devices: tuple[str, ...] = (str(device),)
        may_choose_gpus = device.type == "cuda" and ":" not in settings.device and settings.devices == 1
        if may_choose_gpus and (settings.workers or settings.gpus_per_run):
            devices = tuple(f"cuda:{index}" for index in range(torch.cuda.device_count()))

        if settings.workers:
            workers = settings.workers
        elif settings.devices > 1:
            workers = 1
        elif device.type == "cpu":
            workers = min(cores, _fitting(device, run_memory))
        elif device.type == "cuda" and settings.gpus_per_run:
            workers = len(devices) * int(1 / settings.gpus_per_run)
        elif device.type == "cuda" and step_size < _SMALL_STEP:
            on_host = _fitting(torch.device("cpu"), _HOST_MEMORY_OF_A_GPU_WORKER)
            workers = min(cores, on_host, _fitting(device, run_memory), _MOST_ON_ONE_GPU)
        else:
            workers = 1
        workers = max(min(workers, runs), 1)
        return cls(workers, max(cores // workers, 1), devices[:workers])

    @property
    def workers_per_device(self) -> int:
        return math.ceil(self.workers / len(self.devices))
