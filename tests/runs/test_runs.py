import itertools
import json
import os
import re
import resource
import shutil
import signal
from pathlib import Path

import pytest
import torch

from srcaps_lib import evaluate, files, list_runs
from srcaps_lib.errors import SettingsError, StorageError, TrainingError, WriteError
from srcaps_lib.images import bicubic, read_image, write_image
from srcaps_lib.losses import LOSSES
from srcaps_lib.upscale import load_model, upscale
from srcaps_lib.workbook.runs import Run
from srcaps_lib.workbook.runs.finding import all_runs
from srcaps_lib.workbook.runs.scores import read_scores, write_scores
from srcaps_lib.workbook.settings.roles import Role
from srcaps_lib.workbook.settings.settings import names_with
from srcaps_lib.workbook.studies.analysis import read_groups
from srcaps_lib.workbook.workers.completion import complete
from tests.helpers import (
    FIXTURES,
    first_jobs,
    interrupt,
    one_job,
    only,
    outcome,
    picture,
    report_of,
    results_of,
    start,
    tensor,
    train_one,
)


def test_killed_twice_across_rate_decays_and_once_while_saving(tiny):
    # Every step is saved, so the kills also fall between two rows of the history.
    settings = tiny(loss="adaptive", steps=120, schedule="halving", loss_learning_rate=0.03, checkpoint_seconds=1e-9)
    assert start(settings, "step", 20).wait() == -signal.SIGKILL
    (run,) = all_runs(settings.settings.outputs)
    learned = run.load_checkpoint()["loss"]
    assert all(learned[f"learned.adaptive.latent_{name}"].abs().mean() > 0.1 for name in ("alpha", "scale"))
    assert start(settings, "save", 45).wait() == -signal.SIGKILL
    assert list(run.folder.glob("*.partial"))
    assert outcome(train_one(settings)) == outcome(
        train_one(settings.changed(output_dir="whole", checkpoint_seconds=None))
    )
    log = (run.folder / "train.log").read_text()
    assert "resumed at step 20" in log and "resumed at step 64" in log
    assert not list(run.folder.glob("*.partial"))
    assert run.history.learning_rate.iloc[-1] == settings.settings.learning_rate / 8


@pytest.mark.parametrize(
    "changes",
    [
        {"precision": "bf16"},
        {"optimizer": "Adam"},
        {"ema": 0.9, "gradient_clip": 0.01, "schedule": "cosine"},
        {"degradation": "noise=0..9+jpeg=50"},
        {"compile": True},
        {"model": "wdsr"},
    ],
    ids=str,
)
def test_resuming_is_exact_on_every_path(tiny, changes):
    interrupt(tiny(**changes), 6)
    resumed = train_one(tiny(**changes | {"compile": "auto"}))  # The run keeps the choice that it began with.
    assert "resumed at step 4" in (resumed.folder / "train.log").read_text()  # Beginning again ends alike too.
    assert outcome(resumed) == outcome(train_one(tiny(**changes, output_dir="whole")))


def test_two_jobs_share_a_control(tiny):
    jobs = [start(tiny(loss=loss, steps=100, seeds=1)) for loss in ("l2", "sobel_l1")]
    assert [job.wait() for job in jobs] == [0, 0]
    logs = [path.read_text() for path in Path("outputs/runs").glob("*/*/train.log")]
    assert [(log.count("started"), log.count("finished"), log.count("resumed")) for log in logs] == [(1, 1, 0)] * 3


def test_a_full_disk_keeps_the_last_checkpoint(tiny):
    run = interrupt(tiny(), 5)
    good, limits = (run.folder / "last.ckpt").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    job = one_job(tiny())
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
    content[content.index(run.load_checkpoint()["network"]["head.bias"].numpy().tobytes())] ^= 1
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
    write_scores(run.folder, before.assign(value=0.0), one_job(tiny()).metrics)
    for name in ("done.json", "last.ckpt"):
        (run.folder / name).unlink()
    assert read_scores(train_one(tiny()).folder).equals(before)


def test_a_missing_file_costs_only_its_run(tiny):
    (train_one(tiny()).folder / "provenance.json").unlink()
    (failure,) = results_of(tiny()).failures
    assert (failure.arm, failure.seed) == ("control", 0) and "provenance.json" in failure.failure


def test_a_failed_write_under_ddp_stops_the_study(tiny):
    job = one_job(tiny(devices=2))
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
    (run.folder / "config.json").write_text('{"format": 5}')
    with pytest.raises(StorageError, match="seed-0 is in format 5"):
        load_model(run.folder)
    with pytest.raises(TrainingError, match="format 5"):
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
    LOSSES["unstable"] = lambda sr, hr, progress: (sr - hr).abs().mean() / (progress < 9 / 16)
    monkeypatch.setitem(LOSSES, "broken", lambda sr, hr: (sr - hr).mean() * (1 // (len(sr) < 4)))
    settings = tiny(loss="unstable,broken,l2", steps=16, seeds=1)
    report = report_of(settings)
    (results,) = report.groups
    assert list(results.effects.verdict) == ["failed", "failed", "inconclusive"]
    checkpoint = results.runs["unstable"][0].load_checkpoint()
    assert checkpoint["step"] == 8 and all(value.isfinite().all() for value in checkpoint["network"].values())
    with pytest.raises(
        TrainingError, match=r"(?s)unstable, seed 0, failed: .*NaN.* step 10.*broken, seed 0, failed: ZeroDivisionError"
    ):
        report.raise_for_failures()
    assert [draw.failure for draw in results_of(settings).failures] == [draw.failure for draw in results.failures]


@pytest.mark.parametrize(("optimizer", "psnr"), [("Adam", 28.0342), ("Muon", 29.1414)])
def test_an_unfinished_format_1_run_resumes(tiny, optimizer, psnr):
    """`psnr` is where the release that began the run ends it."""
    shutil.copytree(FIXTURES / "format-1-unfinished", "outputs", dirs_exist_ok=True)
    before = all_runs(Path("outputs").resolve())
    options = {"momentum": 0.95} if optimizer == "Muon" else {}
    run = train_one(
        tiny(
            features=4,
            blocks=1,
            patch_size=12,
            learning_rate=3e-3,
            optimizer=optimizer,
            optimizer_options=options,
            reuse="any",
        )
    )
    assert run in before and "resumed at step 4" in (run.folder / "train.log").read_text()
    assert run.history.validation_psnr.iloc[-1] == pytest.approx(psnr, abs=0.01)


FORMAT_1 = {"reuse": "any", "features": 4, "blocks": 1, "patch_size": 12, "learning_rate": 3e-3, "optimizer": "Adam"}
FORMAT_1 |= {"loss": "adaptive", "loss_learning_rate": 0.03}


@pytest.fixture
def old_run(book):
    return Run(Path(shutil.copytree(FIXTURES / "format-1-run", book / "outputs/runs/srcaps-adaptive-old/seed-0")))


def test_a_format_1_run_keeps_its_scores_and_they_are_todays(tiny, old_run):
    stored = outcome(old_run)
    assert train_one(tiny(**FORMAT_1)) == old_run and outcome(old_run) == stored
    scores = read_scores(old_run.folder)
    (old_run.folder / "scores.csv").unlink()
    assert list(read_scores(train_one(tiny(**FORMAT_1)).folder).value) == pytest.approx(list(scores.value), abs=2e-3)


@pytest.mark.parametrize(
    ("cut", "is_old"), [*itertools.product(["in a number", "after a line"], [False, True]), ("one digit", False)]
)
def test_damaged_scores_are_never_read(tiny, request, cut, is_old):
    settings = tiny(**FORMAT_1)
    path = (request.getfixturevalue("old_run") if is_old else train_one(settings)).folder / "scores.csv"
    right, content = report_of(settings, "train").scores, path.read_bytes()
    at = content.index(b"1.png,y,psnr,") + len("1.png,y,psnr,")
    damaged = {"in a number": content[: at + 1], "after a line": content[: content.rindex(b"\n", 0, at) + 1]}
    path.write_bytes(damaged.get(cut, content[:at] + b"9" + content[at + 1 :]))
    groups, notes = read_groups(settings)
    assert groups == [] and "scores.csv" in notes[0]
    assert list(report_of(settings, "train").scores.value) == pytest.approx(list(right.value), abs=2e-3)


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("kept", [-5, "lines"])
def test_a_cut_history_is_named_and_can_be_written_again(tiny, request, is_old, kept):
    run = request.getfixturevalue("old_run") if is_old else train_one(tiny(**FORMAT_1))
    whole = (run.folder / "history.csv").read_bytes()
    (run.folder / "history.csv").write_bytes(b"".join(whole.splitlines(True)[:4]) if kept == "lines" else whole[:kept])
    with pytest.raises(TrainingError, match=r"history\.csv is missing or damaged"):
        train_one(tiny(**FORMAT_1))
    (run.folder / "done.json").unlink()
    assert outcome(train_one(tiny(**FORMAT_1)))["history.csv"] == whole


def test_a_copied_seed_is_not_a_second_one(tiny):
    run = train_one(tiny())
    shutil.copytree(run.folder, run.folder.with_name("seed-1"))
    results = results_of(tiny(loss="l2"))
    assert list(results.effects.verdict) == ["control failed"] and results.effects.p_value.isna().all()
    assert "seed-1/config.json is that of seed 0" in only(results.failures).failure


def test_damaged_reports_and_dangling_links_end_no_other_study(tiny):
    for number, content in enumerate((b'{"title": "cu', b"", b"[]", b"null", b'{"files": 1}', b"\xff\xfe\x00")):
        files.write_file(Path(f"outputs/reports/{number}/about.json"), content)
    links = (
        *("runs/gone", "runs/srcaps-l1-0000000000", "runs/srcaps-l1-1111111111/seed-0"),
        *("runs/srcaps-l1-2222222222/seed-0/config.json", "studies/gone.json", "cache/gone/gone.json"),
        *("reports/gone", "reports/linked/about.json", "reports/4/gone.png"),
    )
    for link in links:
        Path("outputs", link).parent.mkdir(parents=True, exist_ok=True)
        Path("outputs", link).symlink_to("nowhere")

    request = tiny(precision="auto", steps=2)
    run = train_one(request)
    evaluate(methods="bicubic", test_data="test", protocols="y", metrics="psnr", name="4").save_report()
    assert re.findall(r'href="(.*)/report.html"', Path("outputs/reports/index.html").read_text()) == ["4"]
    (group,), _ = read_groups(request)
    assert list(list_runs().state) == ["finished"] and list(group.runs.values()) == [[run]]


def test_a_run_stores_every_setting_that_decides_its_weights(tiny):
    chosen = {
        **{"scale": 3, "start": "random", "steps": 2, "batch_size": 3, "patch_size": 18, "precision": "bf16"},
        **{"optimizer": "AdamW", "optimizer_options": {"eps": 1e-6}, "beta2": 0.9, "schedule": "cosine"},
        **{"learning_rate": 2e-4, "loss_learning_rate": 3e-4, "ema": 0.5, "gradient_clip": 7.0},
        **{"augmentation": "colours", "degradation": "jpeg=50"},
    }
    assert chosen.keys() == set(names_with(Role.IN_RECIPE))
    run = train_one(tiny(**chosen, loss="adaptive"))
    stored = json.loads((run.folder / "config.json").read_text())["recipe"]["budget"]
    assert {name: stored.get(name) for name in chosen} == chosen


def test_an_arm_changes_only_the_optimizer_options_that_it_names(tiny):
    arms = {
        "control": {"optimizer_options": {"nesterov": False}},
        "mapping": {"optimizer_options": {"momentum": 0.5}},
        "dotted": {"optimizer_options.momentum": 0.6},
        "removed": {"optimizer_options": {"weight_decay": None}},
    }
    jobs = first_jobs(tiny(optimizer_options={"weight_decay": 0.1}, arms=arms))
    used = {arm: job.trainee(torch.device("cpu")).optimizer.param_groups[0] for arm, job in jobs.items()}
    assert {arm: (own["momentum"], own["weight_decay"], own["nesterov"]) for arm, own in used.items()} == {
        "control": (0.9, 0.1, False),
        "mapping": (0.5, 0.1, False),
        "dotted": (0.6, 0.1, False),
        "removed": (0.9, 0, False),
    }


def test_another_tools_images_are_scored_under_a_degradation_only_if_they_saw_it(small_data):
    shared = {"test_data": "test", "test_degradation": "noise=20", "protocols": "y", "metrics": "psnr"}
    images = evaluate(**shared, methods="bicubic", save_images=True).save_report().parent / "images"
    for path in (images / "inputs/test").iterdir():
        write_image(Path("theirs", path.name), bicubic(read_image(path), 4))
    with pytest.raises(SettingsError, match="set images_saw_degradation to true"):
        evaluate(**shared, methods="bicubic,theirs")
    ours, theirs = evaluate(**shared, methods="bicubic,theirs", images_saw_degradation=True).summary["mean"]
    assert theirs == pytest.approx(ours, abs=1e-3)
