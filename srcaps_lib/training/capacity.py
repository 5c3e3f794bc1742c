"""How many runs train at once on this machine, and with what."""

import math
from dataclasses import dataclass

import loky
import torch

from srcaps_lib.base.hardware import find_device, memory_of
from srcaps_lib.config import Settings

_USABLE_MEMORY = 0.8


@dataclass(frozen=True)
class Capacity:
    """It ignores which runs are finished, so that a resumed study rounds alike."""

    workers: int
    threads: int
    devices: tuple[str, ...]  # Workers take them in turn.

    @classmethod
    def for_study(cls, settings: Settings, runs: int, run_memory: float) -> "Capacity":
        cores = min(torch.get_num_threads(), loky.cpu_count())
        if settings.ray_address:
            return cls(settings.workers or runs, cores, (settings.device,))
        device = find_device(settings.device)
        devices: tuple[str, ...] = (str(device),)
        usual_workers = 1
        if device.type == "cuda" and ":" not in settings.device and settings.devices == 1:
            devices = tuple(f"cuda:{index}" for index in range(torch.cuda.device_count()))
            if settings.gpus_per_run:
                usual_workers = len(devices) * int(1 / settings.gpus_per_run)
        elif device.type == "cpu" and settings.devices == 1:
            fitting = int(_USABLE_MEMORY * memory_of(device) // run_memory)
            usual_workers = max(min(cores, fitting), 1)
        workers = min(settings.workers or usual_workers, runs)
        return cls(workers, max(cores // workers, 1), devices[:workers])

    @property
    def workers_per_device(self) -> int:
        return math.ceil(self.workers / len(self.devices))
