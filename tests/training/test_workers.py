import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import torch

from srcaps_lib.losses import LOSSES
from srcaps_lib.workbook.hardware import using_threads
from srcaps_lib.workbook.progress import Interrupted
from srcaps_lib.workbook.settings import read_request
from srcaps_lib.workbook.studies.designs import studies_of
from srcaps_lib.workbook.studies.planning import plan_for
from srcaps_lib.workbook.training.running import repays_compiling
from srcaps_lib.workbook.workers import capacity
from srcaps_lib.workbook.workers.capacity import Capacity
from tests.helpers import lock_holder, outcome, results_of, start, wait_for


def validations():
    return {path.parent: path.read_text().count("validation") for path in Path("outputs/runs").glob("*/*/train.log")}


def trained_past(before):
    """A run that has gone on since then. Fixed steps would not do, since workers start at different times."""
    return wait_for(lambda: [run for run, count in validations().items() if count > before.get(run, 0) + 1])[0]


def test_capacity_follows_cores_memory_and_runs(tiny, monkeypatch):
    monkeypatch.setattr(capacity.loky, "cpu_count", lambda: 8)
    monkeypatch.setattr(capacity, "memory_of", lambda device: 10e9)
    with using_threads(8):
        for runs, memory, expected in ((20, 1e9, (8, 1)), (3, 1e9, (3, 2)), (20, 3e9, (2, 4)), (20, 99e9, (1, 8))):
            found = Capacity.for_study(tiny().settings, runs, memory)
            assert (found.workers, found.threads) == expected
        monkeypatch.setattr(capacity, "find_device", lambda name: torch.device("cuda:0"))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
        shared = Capacity.for_study(tiny(device="auto", gpus_per_run=0.5).settings, 20, 1e9)
    assert (shared.workers, shared.devices, shared.workers_per_device) == (4, ("cuda:0", "cuda:1"), 2)


def test_workers_survive_an_interrupt_a_killed_parent_and_a_killed_peer(tiny, monkeypatch):
    settings = tiny(loss="l2", steps=120, validations=20, seeds=1, workers=2)
    parent = start(settings)
    trained_past({})
    orphans = psutil.Process(parent.pid).children(recursive=True)
    parent.kill(), parent.wait()
    wait_for(lambda: all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in orphans), 20)
    assert not list(Path("outputs/runs").glob("*/*/done.json"))

    def once_past(before, act):
        act(trained_past(before))

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
    with ThreadPoolExecutor() as pool:
        pool.submit(
            once_past, validations(), lambda folder: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        )
        with pytest.raises(Interrupted, match=r"0 of 2 runs are finished\. Run it again"):
            results_of(settings)
        assert not [p for p in psutil.Process().children() if any(".lock" in file.path for file in p.open_files())]
        pool.submit(once_past, validations(), lambda folder: os.kill(lock_holder(folder), signal.SIGKILL))
        (failure,) = results_of(settings).failures
    assert "worker was lost" in failure.failure
    resumed, whole = results_of(settings), results_of(settings.changed(workers=1, output_dir="whole"))
    assert [outcome(runs[0]) for runs in resumed.runs.values()] == [outcome(runs[0]) for runs in whole.runs.values()]


def test_a_cells_loss_goes_to_workers_and_code_that_cannot_stays_here(tiny, monkeypatch, capsys):
    def noting_its_process(sr, hr):
        Path(f"seen-{os.getpid()}").touch()
        return (sr - hr).abs().pow(3).mean()

    monkeypatch.setitem(LOSSES, "cubic", noting_its_process)
    monkeypatch.setattr("srcaps_lib.images.filters._EPSILON", 0.1)  # Workers import the module without this edit.
    spread = results_of(tiny(loss="cubic,sobel_l1", seeds=1, workers=2))
    assert len(list(Path().glob("seen-*"))) > 1
    assert [line.split(",")[0] for line in capsys.readouterr().out.splitlines() if "cannot go" in line] == ["sobel_l1"]
    assert spread.scores.equals(results_of(tiny(loss="cubic,sobel_l1", seeds=1, output_dir="serial")).scores)

    lock = threading.Lock()
    monkeypatch.setitem(LOSSES, "unpicklable", lambda sr, hr: (sr - hr).abs().mean() * (not lock.locked()))
    assert results_of(tiny(loss="unpicklable", workers=2)).failures == []


def test_a_worker_whose_run_raised_gets_no_other(tiny, monkeypatch):
    """After a CUDA error, every later call in that process fails too."""
    parent = os.getpid()

    def failing(sr, hr):
        if os.getpid() != parent and len(sr) == 4:  # In training, and not in the checks before it.
            Path(f"failed-in-{os.getpid()}").touch()
            raise RuntimeError("CUDA error: unspecified launch failure")
        return (sr - hr).abs().mean()

    monkeypatch.setitem(LOSSES, "failing", failing)
    results = results_of(tiny(control_loss="failing", loss="failing+l2", seeds=2, workers=2))
    assert len(results.failures) == len(list(Path().glob("failed-in-*"))) == 4


@pytest.mark.parametrize(
    ("changes", "compiles"),
    [
        ({"seeds": 3, "workers": 2}, True),  # The demo.
        ({"seeds": 1, "workers": 2}, False),
        ({"seeds": 3, "workers": 6}, False),  # Each worker would wait for the compiler, for one short run.
        ({"seeds": 3, "workers": 2, "variant": "partial_conv"}, False),  # It has other blocks.
        ({"seeds": 1, "workers": 2, "steps": 2400}, True),
    ],
)
def test_a_cpu_compiles_where_a_workers_runs_of_one_network_repay_it(brief, changes, compiles):
    data = {name: brief[name] for name in ("train_data", "validation_data", "test_data")}
    asked = {"loss": "sobel_l1", "patch_size": 48, "batch_size": 13} | data | changes
    if "variant" in asked:
        del asked["loss"]
    studies = studies_of("ablation", read_request(asked, "ablation"))
    job = plan_for(studies).job(studies[0].arms["control"], 0)
    assert repays_compiling(job, torch.device("cpu")) == compiles
