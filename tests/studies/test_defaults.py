"""The rates and lengths that users leave open, the linear filter, and runs that blow up."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view

from srcaps_lib import ablate, analyse
from srcaps_lib.metrics import METRICS
from srcaps_lib.models import MODELS
from srcaps_lib.optimizers import SCHEDULES
from srcaps_lib.workbook.runs import TUNING_SEED
from srcaps_lib.workbook.settings import read_request
from srcaps_lib.workbook.studies.defaults import settle
from srcaps_lib.workbook.studies.designs import studies_of
from srcaps_lib.workbook.studies.linear_filter import LinearFilter, has_passed
from srcaps_lib.workbook.studies.planning import plan_for
from tests.helpers import one_job, only
from tests.own_code.networks import Correcting

FAR_ABOVE_LINEAR, LINEAR = 60, 20  # dB


@pytest.fixture
def unset(small_data):
    """Neither a rate nor a length."""
    MODELS["mine"] = Correcting
    return small_data | {"size": "tiny", "patch_size": 24, "batch_size": 2, "seeds": 2, "protocols": "y"}


def settled_by(score, parameters):
    """Each study's recipes by arm, and the trials. `score` of a trial's recipe stands in for its training."""
    studies = studies_of("ablation", read_request(parameters))
    plan, trials = plan_for(studies), {}

    def complete(jobs):
        trials.update({job.run: job for job in jobs.values()})
        return {label: pd.DataFrame({"value": [score(job.recipe)]}) for label, job in jobs.items()}

    studies = [each.study for each in settle(studies, plan, complete)]
    return [{arm: plan.job(own, 0).recipe.budget for arm, own in each.arms.items()} for each in studies], list(
        trials.values()
    )


def peaked_at(rate, recipe):
    return FAR_ABOVE_LINEAR - math.log(recipe.budget.learning_rate / rate) ** 2


def test_each_network_gets_its_own_rate_which_its_losses_and_variants_share(unset):
    peaks = {"edsr": 4e-4, "mine": 2e-2}
    (budgets,), trials = settled_by(
        lambda recipe: peaked_at(peaks[recipe.model], recipe),
        unset | {"model": "edsr,mine", "loss": "l2", "variant": "coordconv"},
    )
    rates = {arm: budget.learning_rate for arm, budget in budgets.items()}
    assert rates["control"] == rates["l2"] == rates["coordconv"] == pytest.approx(4e-4, rel=0.2)
    assert rates["mine"] == pytest.approx(2e-2, rel=0.2)
    assert {(job.recipe.loss, job.recipe.variant, job.seed) for job in trials} == {("l1", "none", TUNING_SEED)}
    assert {images.name for job in trials for images in job.data.tests} == {"validation"}


def test_conditions_never_borrow_a_rate(unset):
    conditions, _ = settled_by(
        lambda recipe: peaked_at(recipe.budget.steps**-1, recipe),
        unset | {"model": "mine", "loss": "l2", "across": "steps=100,1600"},
    )
    assert [each["l2"].learning_rate for each in conditions] == pytest.approx([1 / 100, 1 / 1600], rel=0.2)


@pytest.mark.parametrize(
    ("parameters", "rate"),
    [({}, 5e-3), ({"preset": "smoke"}, 1e-4), ({"model": "edsr", "learning_rate": 1e-3, "steps": 600}, 1e-3)],
    ids=["the demo", "smoke", "all given"],
)
def test_some_studies_need_no_trial(parameters, rate):
    (budgets,), trials = settled_by(None, parameters | {"loss": "sobel_l1"})
    assert trials == [] and budgets["sobel_l1"].learning_rate == rate


@pytest.mark.parametrize(
    ("leaves_plateau_at", "given", "steps"),
    [(600, {}, 600), (2400, {}, 2400), (math.inf, {}, 9600), (2400, {"steps": 600}, 600)],
)
def test_an_open_length_grows_until_the_control_has_passed_the_linear_filter(
    unset, leaves_plateau_at, given, steps, capsys
):
    (budgets,), _ = settled_by(
        lambda recipe: peaked_at(3e-3, recipe) if recipe.budget.steps >= leaves_plateau_at else LINEAR,
        unset | {"model": "mine", "loss": "l2"} | given,
    )
    assert [budget.steps for budget in budgets.values()] == [steps, steps]
    assert (f"every arm trains for {steps:,}" in capsys.readouterr().out) == (steps > 600)


def test_the_linear_filter_is_the_least_squares_one(tiny):
    """Against NumPy's fit to the whole pictures, which is the best that any 7x7 filter can do on them."""
    images = one_job(tiny(scale=2)).data.train
    pairs = [[part.numpy().astype(float) for part in images.pair(entry)] for entry in images.entries]
    given = np.concatenate([sliding_window_view(lr, (7, 7), (1, 2)).reshape(-1, 49) for lr, _ in pairs])
    wanted = np.concatenate([hr[:, 6:-6:2, 7:-6:2].ravel() for _, hr in pairs])
    least = np.linalg.lstsq(np.pad(given, [(0, 0), (0, 1)], constant_values=1), wanted)[1].item()
    linear = LinearFilter.fitted(images, "none")
    found = np.concatenate([linear(torch.tensor(lr).float()[None])[0, :, 6:-6:2, 7:-6:2].ravel() for lr, _ in pairs])
    assert least <= np.square(found - wanted).sum() < 1.1 * least


def test_passing_the_filter_takes_a_share_of_its_own_lead():
    assert not has_passed(29.45, linear=29.41, bicubic=28.43, metric=METRICS["psnr"])
    assert has_passed(29.6, linear=29.41, bicubic=28.43, metric=METRICS["psnr"])
    assert has_passed(0.08, linear=0.1, bicubic=0.12, metric=METRICS["flip"])
    assert not has_passed(0.11, linear=0.1, bicubic=0.12, metric=METRICS["flip"])


def with_a_jolt(step, steps, learning_rate):
    """At a high rate, one step throws the network far off, and the next ones bring it back."""
    return 300.0 if step == 20 and learning_rate > 4e-3 else 0.2


def test_a_run_that_blows_up_trains_again_at_a_lower_rate_unless_the_rate_is_the_users(unset):
    SCHEDULES["jolt"] = with_a_jolt
    parameters = unset | {"model": "mine", "loss": "l2", "schedule": "jolt", "steps": 40, "validations": 1}
    ours = only(ablate(**parameters).groups)
    assert not ours.blown_up and any("again at half the rate" in note for note in ours.notes)
    assert {job.recipe.budget.learning_rate for job in ours.jobs.values()} == {2.5e-3}
    analysis = analyse(runs="all").groups[0]
    assert len(analysis.runs) == 4 and [analysis.name(arm) for arm in analysis.controls] == ["l2"]
    users = only(ablate(**parameters, learning_rate=5e-3).groups)
    assert users.blown_up["control"].blow_up == 22 and users.obstacle("l2")
    assert users.jobs["l2"].recipe.budget.learning_rate == 5e-3
