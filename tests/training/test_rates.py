import pytest

from srcaps_lib.models import MODELS
from srcaps_lib.optimizers import SCHEDULES
from srcaps_lib.workbook.studies.designs import studies_of
from srcaps_lib.workbook.studies.planning import plan_for
from srcaps_lib.workbook.training.rates import rate_for
from tests.helpers import first_jobs, one_job
from tests.own_code.networks import Correcting


@pytest.fixture
def unset(tiny):
    """The smoke preset sets a rate."""
    return lambda **changes: tiny(**{"preset": "quick", "patch_size": 24, "batch_size": 2} | changes)


def rates(request, notebook="ablation"):
    return [job.recipe.budget.learning_rate for job in first_jobs(request, notebook).values()]


def test_the_small_sizes_share_a_first_guess(unset):
    assert rates(unset(scale=3, loss="l1"), "baselines") == [5e-3] * 6  # x3 has the most parameters.
    assert rate_for("Adam", 235_000) == 3e-3 and rate_for("Muon", 15_109_507) == 8.1e-4


def test_a_users_network_gets_a_first_guess_by_its_size(unset):
    MODELS["mine"] = Correcting
    # They have 0.28, 0.51 and 1.6 million parameters.
    assert rates(unset(model="mine", width=[600, 1100, 3478])) == [5e-3, 4.4e-3, 2.5e-3]


@pytest.mark.parametrize(("schedule", "steps"), [*((name, 9600) for name in SCHEDULES), ("one_cycle", 600)])
def test_a_losss_parameters_never_travel_further_than_in_the_paper(unset, schedule, steps):
    def travel(rate):
        return rate * sum(SCHEDULES[schedule](step, steps) for step in range(steps))

    recipe = one_job(unset(loss="adaptive", steps=steps, schedule=schedule, learning_rate=5e-3)).recipe
    assert travel(recipe.budget.loss_learning_rate) == pytest.approx(min(travel(5e-3), 4.6875), rel=0.01)


def test_the_papers_own_rates_and_a_chosen_one_stay(unset):
    paper = {"loss": "adaptive", "steps": 100_000, "schedule": "halving", "learning_rate": 1e-4}
    assert one_job(unset(**paper)).recipe.budget.loss_learning_rate == 1e-4
    assert one_job(unset(loss="adaptive", steps=9600)).recipe.budget.loss_learning_rate == 9.77e-4
    assert one_job(unset(**paper, loss_learning_rate=0.03)).recipe.budget.loss_learning_rate == 0.03


def test_fine_tuning_is_gentle_unless_an_arm_has_degraded_inputs_to_learn(unset):
    assert rates(unset(start="pretrained"), "train") == [2e-5]
    assert rates(unset(start="pretrained", degradation="none,jpeg=50", test_degradation="jpeg=50")) == [2e-4, 2e-4]
    studies = studies_of("train", unset(start="pretrained", across="degradation=jpeg=50,none"))
    plan = plan_for(studies)
    assert [plan.job(*study.arms.values(), 0).recipe.budget.learning_rate for study in studies] == [2e-4, 2e-5]
