import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import psutil
import pytest
import yaml

from srcaps_lib import train
from srcaps_lib.errors import DataError, SettingsError, StorageError
from srcaps_lib.losses import LOSSES
from srcaps_lib.workbook.studies.search import Trials, plan_search
from srcaps_lib.workbook.workers import cluster
from tests.helpers import (
    PAPERMILL,
    lock_holder,
    only,
    papermill,
    parameter_words,
    report_folder,
    results_of,
    wait_for,
)

SEARCH = {"objective": "psnr", "protocols": "y"}


def logs_with(text, pattern):
    return [path for path in Path("outputs").glob(f"{pattern}/*/*/train.log") if text in path.read_text()]


def test_without_ray_the_error_gives_the_command(tiny, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(SettingsError, match=r'pip install "ray\[tune\]"'):
        results_of(tiny(ray_address="127.0.0.1:1"))
    assert results_of(tiny(seeds=1)).failures == []


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"space": {"block": [1]}}, "closest is 'blocks'"),
        ({"space": {"blocks": [0, 1]}}, "blocks cannot be 0"),
        ({"space": {"blocks": {"uniform": [1, 3]}}}, "blocks cannot be"),
        ({"space": {"learning_rate": 0.1}}, "list of choices"),
        ({"space": {"variant": ["none", "multi_scale"], "blocks": [2, 3]}}, "allows .*multi_scale.*needs 3 blocks"),
        ({"validation_data": "test"}, "validation pictures of its own"),
        ({"objective": "ms_ssim"}, "161 px"),
    ],
)
def test_bad_searches_stop_before_ray_starts(tiny, changes, message):
    with pytest.raises((SettingsError, DataError), match=message):
        plan_search(tiny(**SEARCH | changes))


def test_the_default_space_keeps_what_the_user_set(tiny):
    assert list(plan_search(tiny(**SEARCH, model="edsr", loss="ssim")).space) == ["features", "learning_rate"]


def test_editing_a_loss_of_the_space_starts_another_search(tiny, monkeypatch):
    folders = set()
    for loss in (lambda sr, hr: (sr - hr).abs().mean(), lambda sr, hr: (sr - hr).square().mean()):
        monkeypatch.setitem(LOSSES, "mine", loss)
        folders.add(plan_search(tiny(**SEARCH, space={"loss": ["l2", "mine"]})).folder)
    assert len(folders) == 2


def test_a_trial_finds_its_data_from_another_folder(tiny, tmp_path, monkeypatch):
    search = plan_search(tiny(**SEARCH))
    expected = search.job({"features": 8})
    monkeypatch.chdir(tmp_path)
    assert search.job({"features": 8}).run == expected.run


def test_a_leader_that_diverges_does_not_win(tiny):
    search, values = plan_search(tiny(**SEARCH)), {"leader": {"features": 8}, "stopped": {"features": 12}}
    search.job(values["leader"]).run.folder.mkdir(parents=True)
    search.job(values["leader"]).run.mark_diverged("NaN")
    reports = pd.DataFrame({"trial": list(values), "step": [4, 4], "objective": [30.0, 29.0]})
    assert Trials(search, values, reports).winner == "stopped"


@pytest.mark.ray
def test_a_killed_search_resumes_stops_trials_early_and_its_winner_trains(small_data):
    parameters = small_data | {"validation_data": "builtin_validation", "steps": 40, "protocols": "y"}
    command = [
        PAPERMILL,
        "notebooks/search.ipynb",
        "executed.ipynb",
        *parameter_words(parameters | {"preset": "smoke"}),
    ]
    job = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
    first = wait_for(lambda: job.poll() or logs_with("step 40", "searches/*/runs"))[0]
    os.kill(lock_holder(first.parents[3]), signal.SIGKILL)
    assert job.wait(120) != 0

    papermill("search", cwd="notebooks", **parameters)
    assert first.read_text().count("started") == 1 and len(logs_with("started", "searches/*/runs")) == 6
    assert 1 <= len(logs_with("step 40", "searches/*/runs")) < 6
    page, winner = (report_folder() / "report.html").read_text(), report_folder() / "winner.yaml"
    assert ">stopped</td>" in page and "Each network is trained with 2 seeds" in page
    trained = len(logs_with("started", "runs"))
    train(**yaml.safe_load(winner.read_text()), seed=7)
    run = only(Path("outputs/runs").glob("*/seed-7"))
    assert (run.parent / "seed-0/done.json").exists() and len(logs_with("started", "runs")) == trained + 1
    assert str(yaml.safe_load(winner.read_text())["learning_rate"]) in (run / "config.json").read_text()


@pytest.mark.ray
def test_rays_workers_get_registered_losses_and_ray_stops_afterwards(tiny, monkeypatch):
    import ray

    monkeypatch.setitem(LOSSES, "cubic", lambda sr, hr: (sr - hr).abs().pow(3).mean())
    home = os.environ["HOME"]
    with cluster.connected(tiny(workers=2).settings):
        spread = results_of(tiny(loss="cubic", workers=2, ray_address="auto"))
        assert ray.is_initialized()  # The study did not start this Ray, so it leaves it running.
        listening = {found.laddr.ip for found in psutil.net_connections() if found.status == psutil.CONN_LISTEN}
        assert listening and listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert spread.scores.equals(results_of(tiny(loss="cubic", output_dir="serial")).scores)
    assert not ray.is_initialized() and os.environ["HOME"] == home


@pytest.fixture
def two_nodes(monkeypatch):
    with cluster.private_ray_environment():
        from ray.cluster_utils import Cluster

        monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
        nodes = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
        nodes.add_node(num_cpus=1)
        yield nodes
        nodes.shutdown()


@pytest.mark.ray
def test_two_nodes_give_the_serial_scores_although_a_worker_dies(tiny, two_nodes):
    settings = tiny(loss="adaptive", steps=200, validations=10, seeds=1, ray_address=two_nodes.address)

    def kill_a_worker():
        log = wait_for(lambda: logs_with("step 40", "runs"))[0]
        os.kill(lock_holder(log.parent), signal.SIGKILL)
        return log

    with ThreadPoolExecutor() as pool:
        killed = pool.submit(kill_a_worker)
        spread = results_of(settings)
    assert "resumed at step" in killed.result().read_text()
    assert spread.scores.equals(results_of(settings.changed(ray_address=None, output_dir="serial")).scores)
    assert two_nodes.remaining_processes_alive()

    with cluster.connected(settings.settings), pytest.raises(StorageError, match="does not share"):
        os.chdir("notebooks")  # A relative path now means another folder here than on the nodes.
        cluster._check_nodes(Path("only-here"))
