import math
from pathlib import Path

import pandas as pd
import pytest
from torch import nn

from srcaps_lib import ablate, list_runs
from srcaps_lib.errors import DataError, SettingsError
from srcaps_lib.losses import LOSSES
from srcaps_lib.models import MODELS
from srcaps_lib.workbook.runs import TUNING_SEED, Run
from srcaps_lib.workbook.studies import planning
from srcaps_lib.workbook.studies.designs import studies_of
from srcaps_lib.workbook.studies.planning import plan_for
from srcaps_lib.workbook.studies.tuning import MOST_TRIALS, run_trials, tunings_of
from srcaps_lib.workbook.workers import completion
from tests.helpers import first_jobs, only, results_of


def differences(jobs):
    """What each arm's recipe has that the first one's has not."""
    first, *_ = found = [job.recipe.choices | job.recipe.model_dump(include={"loss", "model"}) for job in jobs.values()]
    return {arm: {k: v for k, v in each.items() if first.get(k) != v} for arm, each in zip(jobs, found, strict=True)}


def test_lists_and_arms_each_change_only_what_they_name(tiny):
    Path("arms.yaml").write_text("arms:\n  both: {steps: 1e1, loss: L2}\n  decay: {optimizer_options.momentum: 0.5}")
    jobs = first_jobs(tiny(routing_iterations="2, 1", patch_size=[24, 12], loss="l1,l1+0.01*sobel", arms="arms.yaml"))
    assert jobs["control"].recipe.options["routing_iterations"] == 2
    assert differences(jobs) == {
        "control": {},
        "l1+0.01*sobel": {"loss": "l1+0.01*sobel"},
        "routing_iterations=1": {"routing_iterations": 1},
        "patch_size=12": {"patch_size": 12},
        "both": {"steps": 10, "loss": "l2"},
        "decay": {"optimizer_options": {"momentum": 0.5}},
    }


def test_a_models_own_option_makes_arms(tiny, monkeypatch):
    def shallow(scale, hidden=4):
        return nn.Sequential(nn.Conv2d(3, hidden, 1), nn.Conv2d(hidden, 3 * scale**2, 1), nn.PixelShuffle(scale))

    monkeypatch.setitem(MODELS, "shallow", shallow)
    results = results_of(tiny(model="shallow,edsr", hidden="2,6", seeds=1, steps=1))
    assert [runs[0].config.parameters for arm, runs in results.runs.items() if arm != "edsr"] == [152, 360]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scale": "2,4"}, "-p across scale=2,4"),
        ({"arms": {"a": {"scale": 2}}}, "-p across scale=4,2"),
        ({"arms": {"a": {"test_data": "other"}}}, "-p across test_data=test,other"),
        ({"degradation": "none,jpeg=50"}, "set test_degradation"),
        ({"arms": {"a": {"stepz": 2}}}, "closest is 'steps'"),
        ({"arms": {"a": {"seeds": 2}}}, "Unknown setting of the arm 'a'"),
        ({"arms": {"a": {"steps": "2,3"}}}, "one value"),
        ({"arms": {"bicubic": {"steps": 2}}}, "Two arms"),
        ({"loss_learning_rate": "0.1,0.2"}, "has no effect"),
        ({"patch_size": "24,25"}, "Use 24"),
        ({"across": "steps"}, "two or more values"),
        ({"across": "steps=4,4.0"}, "read alike"),
        ({"across": "steps=4,8", "steps": "1,2"}, "cannot both"),
        ({"across": "scale=4,3", "patch_size": 20}, "Use 18"),
        ({"tune": "learning_rate", "learning_rate": "0.1,0.2"}, "cannot be tuned while"),
        ({"tune": "optimizer"}, "positive number"),
        ({"tune": "learning_rat"}, "closest is 'learning_rate'"),
        ({"tune": "learning_rate", "validation_data": "test"}, "pictures of its own"),
        ({"size": "paper", "batch_size": 4096, "patch_size": 48, "blocks": 2}, r"needs about \d+\.\d GB"),
    ],
)
def test_studies_that_could_mislead_or_fail_are_refused_before_training(brief, changes, message, monkeypatch):
    monkeypatch.setattr(planning, "memory_of", lambda device: 8e9)
    with pytest.raises((SettingsError, DataError), match=message):
        ablate(**brief | changes)
    assert not Path("outputs/runs").exists()


def test_conditions_are_the_separate_studies(brief):
    brief |= {"steps": 2, "validations": 1}
    report = ablate(**brief, loss="l2", across="scale=2,4")
    for scale in (2, 4):
        alone = ablate(**brief, loss="l2", scale=scale, output_dir="alone").scores
        assert list(report.scores.query(f"condition == 'scale={scale}'").value) == pytest.approx(list(alone.value))
    summary = pd.read_csv(report.save_report().with_name("summary.csv"))
    assert list(summary.dropna(subset="verdict").condition) == ["scale=4"]
    assert "under scale=4" in report.finding


def test_an_arm_that_starts_elsewhere_is_said_to(brief):
    report = ablate(
        **brief | {"validation_data": "builtin_validation"}, variant="interpolation_skip,coordconv", steps=1
    )
    assert only(report.groups[0].notes).startswith("Before any training, interpolation_skip is")


def tuned_on(settings, name, peaks):
    """Tunes without training. An arm's score is a parabola around its peak, and it diverges at 3 times that."""
    (study,) = studies = studies_of("ablation", settings.changed(tune=name, loss=list(peaks)[1:]))
    tunings = tunings_of(study, plan_for(studies))

    def complete(jobs):
        outcomes = {}
        for label, job in jobs.items():
            ratio = job.recipe.choices[name] / peaks[job.recipe.loss]
            outcomes[label] = "NaN" if ratio > 3 else pd.DataFrame({"value": [30 - math.log(ratio) ** 2]})
            if ratio > 3:
                job.run.folder.mkdir(parents=True)
                job.run.mark_diverged("NaN")
        return outcomes

    run_trials([tunings], complete)
    return list(tunings.values())


def test_the_grid_widens_to_each_arms_best_with_equal_effort(tiny):
    peaks = {"l1": 1e-3, "l2": 1.1e-2, "ssim": 9e-5}
    tunings = tuned_on(tiny(learning_rate=1e-3), "learning_rate", peaks)
    assert len({len(tuning.scores) for tuning in tunings}) == 1
    for tuning, peak in zip(tunings, peaks.values(), strict=True):
        assert tuning.value(tuning.best) == pytest.approx(peak, rel=0.2) and not tuning.wider and not tuning.problem


def test_tuning_stops_at_a_limit_and_within_what_a_setting_allows(tiny):
    endless, _ = tuned_on(tiny(), "learning_rate", {"l1": 1e6, "l2": 1e-3})
    assert len(endless.scores) == MOST_TRIALS and endless.wider
    low, high = tuned_on(tiny(routing_iterations=2), "routing_iterations", {"l1": 1, "l2": 40})
    assert (low.value(low.best), high.value(high.best)) == (1, 16)
    assert all(0 < value < 1 for value in tuned_on(tiny(), "beta2", {"l1": 1, "l2": 0.8})[0].curve)


def test_trials_are_reusable_runs_that_never_see_the_test_images(brief, monkeypatch):
    parameters = brief | {"routing_iterations": "3,1", "tune": "learning_rate", "steps": 3}
    waiting = ablate(**parameters, dry_run=True).summary
    assert list(waiting.state) == ["not started"] * 6 + ["after tuning"] * 4 and (waiting.seconds > 0).all()
    report = ablate(**parameters)
    listed = list_runs()
    assert set(listed.query(f"seed == {TUNING_SEED}").test_data) == {"validation"}
    for arm, tuning in report.groups[0].tunings.items():
        best = max(tuning.curve, key=tuning.curve.get)
        assert {run.config.recipe.budget.learning_rate for run in report.groups[0].runs[arm]} == {best}
        assert tuning.curve[best] == pytest.approx(
            tuning.job(tuning.best).run.history.validation_psnr.iloc[-1], abs=2e-3
        )
    assert [run.config.seed for run in Run.at(report.runs[0].parent)] == [0, 1]
    monkeypatch.setattr(completion, "train", lambda *arguments: pytest.fail("trained again"))
    assert ablate(**parameters).scores.equals(report.scores)
    assert list(ablate(**parameters, dry_run=True).summary.state) == ["finished"] * len(listed)


def test_an_arm_that_always_diverges_fails_alone(brief, monkeypatch):
    monkeypatch.setitem(LOSSES, "nan", lambda sr, hr: (sr - hr).mean() * math.nan)
    report = ablate(**brief, loss="nan", tune="learning_rate", steps=1)
    assert "diverged at every learning_rate" in only(report.groups[0].failures).failure
    assert len(report.runs) == 2 and "(diverged)" in report.save_report().read_text()
