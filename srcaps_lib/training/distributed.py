"""One run on several devices with DDP. It cannot start inside a kernel, so each rank is a subprocess."""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

import torch

from srcaps_lib.base.errors import TrainingError, WorkbookError
from srcaps_lib.base.files import write_file
from srcaps_lib.base.hardware import find_device
from srcaps_lib.runs.recipe import COMMUNITY
from srcaps_lib.training.job import Job
from srcaps_lib.training.loop import Observer, train
from srcaps_lib.training.shipping import pack, unpack
from srcaps_lib.training.stepper import make_fabric


def train_on_devices(job: Job, observe: Observer) -> None:
    """The caller holds the run's lock, and the ranks die with the caller."""
    count = job.settings.devices
    threads = max(torch.get_num_threads() // count, 1)
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    shared = {"OMP_NUM_THREADS": str(threads), "GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "output").open("wb") as output:
        Path(scratch, "job").write_bytes(pack(job))
        progress = Path(scratch, "progress")
        progress.touch()
        ranks = [
            subprocess.Popen(
                [sys.executable, "-m", __name__, scratch],
                env=os.environ | shared | {"LOCAL_RANK": str(rank), "NODE_RANK": "0", "GROUP_RANK": "0"},
                stdin=subprocess.PIPE,
                stdout=output,  # Under papermill, our own stdout may be the notebook.
                stderr=output,
            )
            for rank in range(count)
        ]
        try:
            while None in (codes := [rank.poll() for rank in ranks]) and not any(codes):
                if step := progress.read_text():
                    observe(int(step), [])
                time.sleep(0.2)
        finally:
            if any(rank.returncode for rank in ranks):
                with suppress(subprocess.TimeoutExpired):
                    ranks[0].wait(5)  # It may be recording why the run stopped.
            for rank in ranks:
                rank.kill()
                rank.communicate()
        if errors := sorted(Path(scratch).glob("error-*")):
            raise pickle.loads(errors[0].read_bytes())  # The later ones only say that a peer is gone.
        if not job.run.is_done:
            last_lines = Path(output.name).read_text(errors="replace").strip().splitlines()[-3:]
            raise TrainingError(job.run.divergence or "A device's process failed: " + "\n".join(last_lines))


def _exit_with_parent() -> None:
    os.read(0, 1)  # Returns when the parent's end of the pipe closes.
    os._exit(1)


def _run_rank(scratch: Path) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    job: Job = unpack((scratch / "job").read_bytes())
    device, rank, count = find_device(job.settings.device), int(os.environ["LOCAL_RANK"]), job.settings.devices
    backend = "nccl" if device.type == "cuda" else "gloo"
    # Meeting in a file opens no port for it.
    torch.distributed.init_process_group(backend, (scratch / "meeting").as_uri(), rank=rank, world_size=count)
    fabric = make_fabric(device, job.recipe.budget.precision, count, job.recipe.model == COMMUNITY)
    fabric.launch()

    def note_progress(step: int, history: object) -> None:
        if rank == 0:
            (scratch / "progress").write_text(str(step))

    try:
        train(job, note_progress, fabric)
    except Exception as error:
        known = error if isinstance(error, WorkbookError) else RuntimeError(traceback.format_exc(limit=-1))
        write_file(scratch / f"error-{time.time_ns()}", pickle.dumps(known))
        raise
    fabric.barrier()


if __name__ == "__main__":
    _run_rank(Path(sys.argv[1]))
