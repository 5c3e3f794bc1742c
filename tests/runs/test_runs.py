import itertools
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from srcaps_lib.base.errors import StorageError, TrainingError, WriteError
from srcaps_lib.experiments.designs import plan_ablation, plan_training, run_study
from srcaps_lib.experiments.study import complete
from srcaps_lib.losses import LOSSES
from srcaps_lib.runs import Run, read_scores, write_scores
from srcaps_lib.upscale import load_model, upscale
from tests.helpers import FIXTURES, ROOT, outcome, picture, tensor, train_one


def start(settings, *death):
    command = [sys.executable, "-m", "tests.killable", settings.model_dump_json(), *map(str, death)]
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(ROOT)})


def interrupt(settings, at_step):
    def observe(step, history):
        if step == at_step:
            raise KeyboardInterrupt

    (job,) = plan_training(settings).jobs.values()
    with pytest.raises(KeyboardInterrupt):
        complete(job, observe)
    return job.run


def test_killed_twice_across_rate_decays_and_once_while_saving(tiny):
    # Every step is saved, so the kills also fall between two rows of the history.
    settings = tiny(loss="adaptive", steps=120, schedule="halving", checkpoint_seconds=1e-9)
    assert start(settings, "step", 20).wait() == -signal.SIGKILL
    (run,) = Run.all_in(settings.outputs)
    learned = run.load_checkpoint()["objective"]
    assert all(learned[f"loss.learned.adaptive.latent_{name}"].abs().mean() > 0.1 for name in ("alpha", "scale"))
    assert start(settings, "save", 45).wait() == -signal.SIGKILL
    assert list(run.folder.glob("*.partial"))
    assert outcome(train_one(settings)) == outcome(
        train_one(settings.changed(output_dir="whole", checkpoint_seconds=None))
    )
    log = (run.folder / "train.log").read_text()
    assert "resumed at step 20" in log and "resumed at step 64" in log
    assert not list(run.folder.glob("*.partial"))
    assert run.history.learning_rate.iloc[-1] == settings.learning_rate / 8


@pytest.mark.parametrize(
    "changes", [{"precision": "bf16"}, {"optimizer": "Muon"}, {"compile": True}, {"model": "wdsr"}], ids=str
)
def test_resuming_is_exact_on_every_path(tiny, changes):
    interrupt(tiny(**changes), 6)
    resumed = train_one(tiny(**changes | {"compile": False}))  # The run keeps the choice that it began with.
    assert outcome(resumed) == outcome(train_one(tiny(**changes, output_dir="whole")))


def test_two_jobs_share_a_control(tiny):
    jobs = [start(tiny(loss=loss, steps=100, seeds=1)) for loss in ("l2", "sobel_l1")]
    assert [job.wait() for job in jobs] == [0, 0]
    logs = [path.read_text() for path in Path("outputs/runs").glob("*/*/train.log")]
    assert [(log.count("started"), log.count("finished"), log.count("resumed")) for log in logs] == [(1, 1, 0)] * 3


def test_a_full_disk_keeps_the_last_checkpoint(tiny):
    run = interrupt(tiny(), 5)
    good, limits = (run.folder / "last.ckpt").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    (job,) = plan_training(tiny()).jobs.values()
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(good) // 2, limits[1]))
    try:
        with pytest.raises(StorageError, match=r"Cannot write .*last\.ckpt"):
            complete(job)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (run.folder / "last.ckpt").read_bytes() == good
    assert train_one(tiny()).is_done


def test_an_unwritable_folder_is_a_clear_error(tiny):
    Path("in-the-way").touch()
    with pytest.raises(StorageError, match=r"Cannot write .*in-the-way"):
        train_one(tiny(output_dir="in-the-way/outputs"))


@pytest.mark.parametrize("damage", ["cut", "empty", "one bit"])
def test_a_damaged_checkpoint_is_named_and_kept(tiny, damage):
    run = interrupt(tiny(), 5)
    path = run.folder / "last.ckpt"
    content = bytearray(path.read_bytes())
    content[content.index(run.load_checkpoint()["objective"]["model.head.bias"].numpy().tobytes())] ^= 1
    content = content[: {"cut": 5000, "empty": 0, "one bit": None}[damage]]
    path.write_bytes(content)
    with pytest.raises(TrainingError, match=r"last\.ckpt is damaged"):
        train_one(tiny())
    assert path.read_bytes() == content


def test_damaged_weights_are_named(tiny):
    path = train_one(tiny()).folder / "weights.safetensors"
    path.write_bytes(path.read_bytes()[:-1] + b"\x7f")
    with pytest.raises(StorageError, match=r"weights\.safetensors is missing or damaged"):
        load_model(path.parent)


def test_training_again_drops_the_old_scores(tiny):
    run = train_one(tiny())
    before = read_scores(run.folder)
    write_scores(run.folder, before.assign(value=0.0))
    for name in ("done.json", "last.ckpt"):
        (run.folder / name).unlink()
    assert read_scores(train_one(tiny()).folder).equals(before)


def test_a_missing_file_costs_only_its_run(tiny):
    (train_one(tiny()).folder / "provenance.json").unlink()
    (failure,) = run_study(plan_ablation(tiny())).failures
    assert (failure.arm, failure.seed) == ("control", 0) and "provenance.json" in failure.reason


def test_a_failed_write_under_ddp_stops_the_study(tiny):
    (job,) = plan_training(tiny(devices=2)).jobs.values()
    (job.run.folder / "provenance.json").mkdir(parents=True)
    with pytest.raises(WriteError, match=r"Cannot write .*provenance\.json"):
        train_one(tiny(devices=2))


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_someone_elses_run_executes_nothing(tiny):
    run = train_one(tiny())
    torch.save({"step": Trap()}, run.folder / "last.ckpt")
    config = json.loads((run.folder / "config.json").read_text())
    config["recipe"]["budget"]["optimizer"] = "trap.Optimizer"
    (run.folder / "config.json").write_text(json.dumps(config))
    assert load_model(run.folder).scale == 4
    for read in (run.load_checkpoint, lambda: load_model(run.folder / "last.ckpt")):
        with pytest.raises(StorageError):
            read()
    assert not Path("sprung").exists()


def test_a_newer_format_is_refused_by_name(tiny):
    run = train_one(tiny())
    (run.folder / "config.json").write_text('{"format": 2}')
    with pytest.raises(StorageError, match="seed-0 is in format 2"):
        load_model(run.folder)
    with pytest.raises(TrainingError, match="format 2"):
        train_one(tiny())


def test_a_format_1_run_opens_whole():
    run = Run(Path(shutil.copytree(FIXTURES / "format-1-run", "elsewhere")))
    assert (run.config.format, run.config.recipe.loss, run.provenance["precision"]) == (1, "adaptive", "float32")
    assert run.load_checkpoint()["step"] == run.history.step.iloc[-1] == 8
    assert len(read_scores(run.folder)) == 16 and run.training_seconds > 0
    output = upscale(load_model(run.folder), tensor(picture(6, 6)))
    expected = json.loads((FIXTURES / "format-1-output.json").read_text())
    assert output[:, 7].flatten().tolist() == pytest.approx(expected, abs=1e-5)


def test_a_nan_loss_names_its_step_and_costs_no_other_arm(tiny, monkeypatch):
    calls = itertools.count(1)
    monkeypatch.setitem(LOSSES, "unstable", lambda sr, hr: (sr - hr).abs().mean() / (len(sr) < 4 or next(calls) < 62))
    monkeypatch.setitem(LOSSES, "broken", lambda sr, hr: (sr - hr).mean() * (1 // (len(sr) < 4)))
    settings = tiny(loss="unstable,broken,l2", steps=120, seeds=1)
    results = run_study(plan_ablation(settings))
    assert list(results.effects.verdict) == ["failed", "failed", "inconclusive"]
    checkpoint = results.runs["unstable"][0].load_checkpoint()
    assert checkpoint["step"] == 60 and all(value.isfinite().all() for value in checkpoint["objective"].values())
    with pytest.raises(
        TrainingError, match=r"(?s)unstable, seed 0: .*NaN.* step 62.*broken, seed 0: ZeroDivisionError"
    ):
        results.raise_for_failures()
    assert run_study(plan_ablation(settings)).failures == results.failures
