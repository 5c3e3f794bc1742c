"""Runs that versions 0.2.2 and 0.3 stored, in formats 2 and 3. The expected figures are what those versions give."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from srcaps_lib import analyse, evaluate
from srcaps_lib.images import downscale, read_image
from srcaps_lib.metrics import score
from srcaps_lib.models import VARIANTS
from srcaps_lib.upscale import load_model
from srcaps_lib.workbook.networks.probing import noise, pictures, summary_of
from srcaps_lib.workbook.runs import Run
from srcaps_lib.workbook.runs.scores import read_scores
from tests.helpers import FIXTURES, one_job, only, outcome, results_of, tiny_model, train_one, write_pictures

AS_STORED = {"reuse": "any", "metrics": "psnr", "features": 4, "blocks": 1, "patch_size": 12, "learning_rate": 3e-3}
FINISHED, UNFINISHED, OF_A_VARIANT = "srcaps-l1-4eb6a3cce0", "srcaps-adaptive-44dff6228e", "srcaps-l1-3778e7f4a2"


def stored(name, version=2):
    return Run(
        Path(
            shutil.copytree(FIXTURES / f"format-{version}/runs" / name, Path("outputs/runs", name).resolve()), "seed-0"
        )
    )


def last_validation(run):
    return run.history.validation_psnr.iloc[-1]


def test_a_finished_run_keeps_its_name_and_scores(tiny):
    run = stored(FINISHED)
    before, scores = outcome(run), read_scores(run.folder)
    results = results_of(tiny(**AS_STORED, loss="l2", seeds=1))
    assert results.runs["control"] == [run] and outcome(run) == before and run.config.format == 2
    assert "made by other code" in only(results.notes)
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
    assert not report.groups and "may be of another network" in str(report)

    VARIANTS["bend"] = lambda network: network.tail.upnet.steps[0].register_forward_hook(lambda *io: io[2].tanh())
    hr = read_image("large/0.png")
    with torch.no_grad():
        sr = load_model(run.folder)((downscale(hr, 4).clamp(0, 1)[None] * 255).round() / 255)[0]
    expected = score(sr, hr, 4, "y", ["psnr"])["psnr"]
    assert abs(expected - 25.8787) > 0.5
    scores = analyse(runs="all", metrics="psnr").scores
    assert scores.value[scores.protocol == "y"].item() == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    ("name", "settings", "psnr"),
    [
        ("srcaps-adaptive-ba6400bb00", {"loss": "adaptive", "ema": 0.5}, 27.6988),
        ("srcaps-l2-03d6b872d0", {"loss": "l2", "optimizer": "Adam"}, 28.0701),
        # Its linear layer passes from Adam to Muon.
        ("mixer-l1-99f1eb3ad4", {"code": FIXTURES / "format-3/mixer.py", "model": "mixer"}, 31.5689),
    ],
)
def test_a_run_of_format_3_resumes_only_under_reuse_any(tiny, name, settings, psnr):
    run, shape = stored(name, 3), dict.fromkeys(("features", "blocks")) if "model" in settings else {}
    request = tiny(**AS_STORED | shape | settings)
    assert one_job(request.changed(reuse="same")).run != run
    assert train_one(request) == run and "resumed at step 4" in (run.folder / "train.log").read_text()
    assert last_validation(run) == pytest.approx(psnr, abs=0.01)


def test_a_finished_run_of_format_3_opens_whole(tiny, capsys):
    run = stored("srcaps-charbonnier-853fac08b8", 3)
    before, scores = outcome(run), list(read_scores(run.folder).value)
    settings = AS_STORED | {"variant": "partial_conv+interpolation_skip", "loss": "charbonnier", "epsilon": 0.01}
    assert train_one(tiny(**settings)) == run and outcome(run) == before
    again = evaluate(methods=run.folder, test_data="test", protocols="y", metrics="psnr")
    assert list(again.scores.value) == pytest.approx(scores, abs=2e-3)
    analysis = analyse(runs="features=4")
    assert analysis.runs == [run.folder] and "<img" in analysis.show("learning_curves").body
    continued = train_one(tiny(start=run.folder, patch_size=12, steps=1))
    assert continued.history.validation_psnr[0] == pytest.approx(last_validation(run), abs=2e-3)
    assert train_one(tiny(**settings | {"reuse": "same"})) != run
    assert "this has changed: the library's release" in capsys.readouterr().out


OUTPUTS = json.loads((FIXTURES / "format-3-outputs.json").read_text())


@pytest.mark.parametrize("network", OUTPUTS)
def test_stored_weights_of_every_model_and_variant_compute_what_they_did(network):
    name, variant = network.split()
    model = tiny_model(name, variant=variant, start="interpolating").eval()
    model.load_state_dict(
        {key: 0.1 * noise(n, *value.shape) for n, (key, value) in enumerate(model.state_dict().items())}
    )
    assert summary_of(model(pictures(9))) == pytest.approx(OUTPUTS[network], abs=2e-5)
