"""Runs that version 0.2.2 stored. The expected figures are what that version gives."""

import shutil
from pathlib import Path

import pytest
import torch

from srcaps_lib import analyse
from srcaps_lib.images import downscale, read_image
from srcaps_lib.metrics import score
from srcaps_lib.models import VARIANTS
from srcaps_lib.runs import Run
from srcaps_lib.runs.scores import read_scores
from srcaps_lib.upscale import load_model
from tests.helpers import FIXTURES, one_job, outcome, results_of, train_one, write_pictures

AS_STORED = {"metrics": "psnr", "features": 4, "blocks": 1, "patch_size": 12, "learning_rate": 3e-3}
FINISHED, UNFINISHED, OF_A_VARIANT = "srcaps-l1-4eb6a3cce0", "srcaps-adaptive-44dff6228e", "srcaps-l1-3778e7f4a2"


def stored(name):
    return Run(Path(shutil.copytree(FIXTURES / "format-2/runs" / name, Path("outputs/runs", name).resolve()), "seed-0"))


def last_validation(run):
    return run.history.validation_psnr.iloc[-1]


def test_a_finished_run_keeps_its_name_and_scores_and_a_new_arm_is_paired_with_it(tiny):
    run = stored(FINISHED)
    before, scores = outcome(run), read_scores(run.folder)
    results = results_of(tiny(**AS_STORED, loss="l2", seeds=1))
    assert results.runs["control"] == [run] and outcome(run) == before and run.config.format == 2
    assert last_validation(results.runs["l2"][0]) == pytest.approx(30.4358, abs=0.01)
    (run.folder / "scores.csv").unlink()
    assert list(read_scores(train_one(tiny(**AS_STORED)).folder).value) == pytest.approx(list(scores.value), abs=2e-3)


def test_an_unfinished_run_resumes(tiny):
    run = stored(UNFINISHED)
    assert train_one(tiny(**AS_STORED, loss="adaptive", ema=0.5, loss_learning_rate=3e-3)) == run
    assert "resumed at step 4" in (run.folder / "train.log").read_text()
    assert last_validation(run) == pytest.approx(27.7498, abs=0.01)


def test_the_score_of_a_users_variant_is_computed_again(tiny):
    run = stored(OF_A_VARIANT)
    write_pictures("large", 1, seed=7, height=540, width=540)
    one_job(tiny(test_data="large"))  # The analysis takes its pictures from the cache.
    report = analyse(runs="all", metrics="psnr")
    assert not report.groups and "may have scored another network" in str(report)

    VARIANTS["bend"] = lambda network: network.tail.upnet.steps[0].register_forward_hook(lambda *io: io[2].tanh())
    hr = read_image("large/0.png")
    with torch.no_grad():
        sr = load_model(run.folder)((downscale(hr, 4).clamp(0, 1)[None] * 255).round() / 255)[0]
    expected = score(sr, hr, 4, "y", ["psnr"])["psnr"]
    assert abs(expected - 25.8787) > 0.5
    scores = analyse(runs="all", metrics="psnr").scores
    assert scores.value[scores.protocol == "y"].item() == pytest.approx(expected, abs=2e-3)
