"""Starting one run on several devices, each with a process of its own."""

import sys
import tempfile
from concurrent.futures import FIRST_EXCEPTION, wait
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch

from srcaps_lib.workbook.hardware import find_device
from srcaps_lib.workbook.own_code.faults import explained
from srcaps_lib.workbook.training.job import Job
from srcaps_lib.workbook.training.running import Observer, train
from srcaps_lib.workbook.workers.processes import POLL_SECONDS, Process, step_reached

_SECONDS_TO_RECORD = 5


def train_on_devices(job: Job, observe: Observer) -> None:
    """The caller holds the run's lock, and the processes end with the caller."""
    count, first = job.settings.devices, find_device(job.settings.device)
    threads = max(torch.get_num_threads() // count, 1)
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    shared = {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as exits:
        ranks = []
        for rank in range(count):
            process = Process(threads, **shared)
            exits.callback(process.stop)
            ranks.append(process.submit(_train_as_rank, job, Path(scratch, "meeting"), first, rank))
        while True:
            ended, running = wait(ranks, POLL_SECONDS, FIRST_EXCEPTION)
            if failed := [rank for rank in ranks if rank in ended and rank.exception()]:
                wait(ranks[:1], _SECONDS_TO_RECORD)  # The first may be writing down why the run stopped.
                failed[0].result()
            if not running:
                return
            if step := step_reached(job):
                observe(step, [])


def _train_as_rank(job: Job, meeting: Path, first: torch.device, rank: int) -> None:
    """It touches no GPU but its own, since each one that it touched would get a context."""
    backend, device = "gloo", str(first)
    if first.type == "cuda":
        backend, device = "nccl", f"cuda:{first.index + rank}"
        torch.cuda.set_device(device)
    # Meeting in a file opens no port for it.
    torch.distributed.init_process_group(backend, meeting.as_uri(), rank=rank, world_size=job.settings.devices)
    with explained("A device's process failed"):  # A traceback does not survive the way back.
        train(replace(job, settings=job.settings.model_copy(update={"device": device})))
    torch.distributed.barrier()
