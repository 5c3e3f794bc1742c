"""One run on several devices with DDP. It cannot start inside a kernel, so each device gets a process."""

import os
import sys
import tempfile
from concurrent.futures import FIRST_EXCEPTION, wait
from contextlib import ExitStack
from pathlib import Path

import torch

from srcaps_lib.base.hardware import find_device
from srcaps_lib.base.own_code import explained
from srcaps_lib.training.job import Job
from srcaps_lib.training.loop import Observer, train
from srcaps_lib.training.processes import POLL_SECONDS, Process, step_reached
from srcaps_lib.training.stepper import make_fabric

_SECONDS_TO_RECORD = 5


def train_on_devices(job: Job, observe: Observer) -> None:
    """The caller holds the run's lock, and the processes end with the caller."""
    count = job.settings.devices
    threads = max(torch.get_num_threads() // count, 1)
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    shared = {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback, "NODE_RANK": "0", "GROUP_RANK": "0"}
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as exits:
        ranks = []
        for rank in range(count):
            process = Process(threads, LOCAL_RANK=str(rank), **shared)
            exits.callback(process.stop)
            ranks.append(process.submit(_train_as_rank, job, Path(scratch, "meeting")))
        while True:
            ended, running = wait(ranks, POLL_SECONDS, FIRST_EXCEPTION)
            if failed := [rank for rank in ranks if rank in ended and rank.exception()]:
                wait(ranks[:1], _SECONDS_TO_RECORD)  # The first may be writing down why the run stopped.
                failed[0].result()
            if not running:
                return
            if step := step_reached(job):
                observe(step, [])


def _train_as_rank(job: Job, meeting: Path) -> None:
    device, rank, count = find_device(job.settings.device), int(os.environ["LOCAL_RANK"]), job.settings.devices
    backend = "nccl" if device.type == "cuda" else "gloo"
    # Meeting in a file opens no port for it.
    torch.distributed.init_process_group(backend, meeting.as_uri(), rank=rank, world_size=count)
    has_idle_weights = bool(job.recipe.own_code) or not job.recipe.has_our_network
    fabric = make_fabric(device, job.recipe.budget.precision, count, has_idle_weights)
    fabric.launch()
    with explained("A device's process failed"):  # A traceback does not survive the way back.
        train(job, fabric=fabric)
    fabric.barrier()
