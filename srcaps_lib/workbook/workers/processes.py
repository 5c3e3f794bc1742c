"""The one way in which a job reaches another process on this machine: as a worker's, or as a device's."""

import os
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import loky
import torch

from srcaps_lib.errors import StorageError
from srcaps_lib.workbook.training.job import Job
from srcaps_lib.workbook.workers import worker_start
from srcaps_lib.workbook.workers.pickling import check_arrived_whole, pack, unpack

POLL_SECONDS = 1


class Process:
    """It starts with its first job, and ends with `stop` or with its parent. Errors come back through the future."""

    def __init__(self, threads: int, **environment: str) -> None:
        self.threads = threads
        environment["OMP_NUM_THREADS"] = environment["TORCHINDUCTOR_COMPILE_THREADS"] = str(threads)
        # glibc then asks for huge pages, so that a step spends less time on looking up addresses.
        environment["GLIBC_TUNABLES"] = os.environ.get("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
        self.pool = loky.ProcessPoolExecutor(
            1, initializer=worker_start.begin, initargs=(os.getpid(),), env=environment
        )

    def submit(self, work: Callable[..., Any], job: Job, *arguments: Any) -> Future[Any]:
        return self.pool.submit(receive, work, pack(job), self.threads, *arguments)

    def stop(self) -> None:
        self.pool.shutdown(kill_workers=True)


def receive(work: Callable[..., Any], packed: bytes, threads: int, *arguments: Any) -> Any:
    """Runs in the other process, which may also be one of Ray's."""
    torch.set_num_threads(threads)
    job = unpack(packed)
    check_arrived_whole(job)
    return work(job, *arguments)


def step_reached(job: Job) -> int | None:
    """How far another process has brought a job, as its files show."""
    with suppress(StorageError):  # That process reports it.
        if job.run.is_started:
            return job.run.step
    return None
