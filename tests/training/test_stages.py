"""Training that goes on from earlier training."""

import shutil

import pytest
import torch
from spandrel.architectures.Compact import Compact

from srcaps_lib import ablate, evaluate, train
from srcaps_lib.errors import SettingsError
from srcaps_lib.images import bicubic
from srcaps_lib.models import MODELS
from srcaps_lib.upscale import load_model
from srcaps_lib.workbook.networks.building import network_at_start
from srcaps_lib.workbook.runs import Run
from tests.helpers import one_job, picture, results_of, tensor, train_one
from tests.own_code.networks import Correcting


def seeds_folder(tiny, seeds=(0, 1)):
    runs = [train_one(tiny(steps=3, seed=seed)) for seed in seeds]
    return runs[0].folder.parent


def test_each_seed_continues_from_its_own(tiny):
    folder = seeds_folder(tiny)
    results = results_of(tiny(start=folder, loss="l2", steps=1, learning_rate=1e-20))
    for seed, run in enumerate(results.runs["l2"]):
        torch.testing.assert_close(run.read_weights(), Run(folder / f"seed-{seed}").read_weights())
    means = {arm: list(results.image_scores(arm).mean()) for arm in ("control", results.starts["control"])}
    assert len(set(means["control"])) == 2 and means["control"] == pytest.approx(means[f"{folder.name} (start)"])
    assert results.effects.pairs.item() == 2

    with pytest.raises(SettingsError, match="has no seed 2"):
        results_of(tiny(start=folder, seeds=3))
    seeds_folder(tiny, [2])
    assert len(results_of(tiny(start=folder, loss="l2", steps=1, learning_rate=1e-20, seeds=3)).reused) == 4


def test_a_run_is_not_reused_once_its_seeds_start_is_another(tiny):
    folder = seeds_folder(tiny)
    train_one(tiny(start=folder, seed=1, steps=1))
    for name in ("weights.safetensors", "done.json", "history.csv"):
        shutil.copy(folder / "seed-0" / name, folder / "seed-1" / name)
    (failure,) = results_of(tiny(start=folder, seed=1, steps=1), "train").failures
    assert "began from other weights" in failure.failure


def test_arms_that_go_back_to_different_single_draws_get_no_verdict(brief, tiny, judged):
    folder = seeds_folder(tiny)
    arms = {"control": {"start": str(folder / "seed-0")}, "other": {"start": str(folder / "seed-1")}}
    arms["same"] = {"loss": "l2"}
    report = ablate(**brief, arms=arms, steps=1, learning_rate=1e-6)
    (results,) = report.groups
    assert list(results.effects.pairs) == [1, 2] and "do not go back to the same trained network" in str(report)

    # Their own seeds still share that luck.
    later = {arm: results.runs[arm][0].folder.parent for arm in ("control", "other", "same")}
    assert list(evaluate(methods=later, test_data="test", metrics="psnr").groups[0].effects.pairs) == [1, 2]
    arms = {arm: {"start": str(path)} for arm, path in later.items()}
    assert list(results_of(tiny(arms=arms, steps=1)).effects.pairs) == [1, 2]


def test_a_fine_tune_is_measured_against_its_start(brief, judged):
    report = train(**brief | {"preset": "quick", "patch_size": 24, "batch_size": 2}, start="pretrained", steps=1)
    alone = evaluate(methods="pretrained", test_data="test", protocols="y").scores
    scores = report.scores
    assert list(scores.value[scores.arm == "pretrained (start)"]) == pytest.approx(list(alone.value), nan_ok=True)
    assert "against pretrained (start)" in report.finding
    assert Run(report.runs[0]).config.recipe.budget.learning_rate < 1e-4


@pytest.mark.parametrize(
    ("model", "scale", "new_layers"),
    [("srcaps", 4, "tail.upnet.steps.1"), ("edsr", 3, "tail.upnet.steps.0"), ("mine", 4, "last")],
)
def test_x2_weights_start_another_scale(brief, tiny, model, scale, new_layers):
    MODELS["mine"] = Correcting
    earlier = train_one(tiny(model=model, scale=2, steps=2))
    report = train(**brief, start=earlier.folder, scale=scale, steps=1, learning_rate=1e-20)
    assert f"enlarges x2. These layers did not fit, and began anew: {new_layers}." in str(report)
    weights = Run(report.runs[0]).read_weights()
    for name, before in earlier.read_weights().items():
        assert name.startswith(new_layers) or torch.allclose(weights[name], before)
    assert load_model(report.runs[0])(torch.rand(1, 3, 5, 5)).shape[3] == 5 * scale


def test_x2_weights_begin_at_x4_as_their_own_result_interpolated(tiny):
    earlier, image = train_one(tiny(scale=2, steps=2)), tensor(picture(12, 15))[None]
    job = one_job(tiny(start=earlier.folder))
    found, expected = network_at_start(job.recipe, 0, job.trained)(image), bicubic(load_model(earlier.folder)(image), 2)
    assert (found - expected)[..., 6:-6, 6:-6].abs().mean() < 0.01


def test_a_published_x2_file_starts_an_x4_run_at_the_rate_for_new_layers(tiny):
    published = Compact(num_feat=8, num_conv=2, upscale=2)
    torch.save(published.state_dict(), "x2.pth")
    assert one_job(tiny(start="x2.pth", preset="quick", patch_size=24)).recipe.budget.learning_rate == 5e-3
    network = load_model(train_one(tiny(start="x2.pth", steps=1, learning_rate=1e-20)).folder)
    assert network.scale == 4 and torch.allclose(network.network.body[2].weight, published.body[2].weight)


def test_a_run_knows_its_whole_history(tiny):
    first = train_one(tiny(start="pretrained", steps=1, degradation="jpeg=50"))
    second = train_one(tiny(start=first.folder, steps=2))
    shutil.rmtree(first.folder)
    torch.save(Compact(num_feat=8, num_conv=2, upscale=4).state_dict(), "compact.pth")
    methods = {"shipped": "pretrained", "photo": "photo", "mine": second.folder}
    methods["foreign"] = train_one(tiny(start="compact.pth", steps=2)).folder
    text = str(evaluate(methods=methods, test_data="test", metrics="psnr"))
    assert "shipped was trained for 37,400 steps: 36,000 with batches of 8 x 96" in text and "for 41,800 steps" in text
    assert "mine was trained for 37,403 steps" in text and "on train under jpeg=50; then 2 with batches of 4" in text
    assert "foreign was trained for 2 steps, after an earlier training that is not recorded" in text
