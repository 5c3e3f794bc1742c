import itertools
import math

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from srcaps_lib.experiments import stats
from srcaps_lib.experiments.results import SCORE_COLUMNS, Failure, Results
from srcaps_lib.report import wording


def results_of(values, metric="psnr", **extra):
    """`values` maps an arm to its scores, (seeds, images)."""
    rows = [
        (arm, seed, "set", f"{image}.png", "y", metric, table[seed, image])
        for arm, table in values.items()
        for seed, image in itertools.product(*map(range, table.shape))
    ]
    controls = {arm: "control" for arm in values if arm != "control"}
    return Results(pd.DataFrame(rows, columns=SCORE_COLUMNS), list(values), controls, ("set", "y", metric), **extra)


@pytest.mark.parametrize("seeds", [2, 3, 6, 20])
def test_effects_against_scipy(seeds):
    random = np.random.default_rng(seeds)
    control, arm = random.normal(30, 1, (2, seeds, 5))
    expected = scipy.stats.ttest_rel(arm.mean(1), control.mean(1))
    row = results_of({"control": control, "arm": arm}).effects.iloc[0]
    assert (row.difference_low, row.difference_high) == pytest.approx(tuple(expected.confidence_interval()))
    assert row.p_value == row.adjusted_p_value == pytest.approx(expected.pvalue)
    assert row["mean"] == pytest.approx(arm.mean())


def test_holm_by_hand():
    assert stats.holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert stats.holm([0.6, math.nan, 0.01]) == pytest.approx([1, math.nan, 0.03], nan_ok=True)


@pytest.mark.parametrize("arms", [1, 20])
def test_about_one_study_in_twenty_claims_an_effect_that_is_not_there(arms):
    random, claims = np.random.default_rng(0), []
    for _ in range(2000):
        control, *others = random.normal(0, 1, 3) + random.normal(0, 0.1, (arms + 1, 3))
        estimates = [stats.estimate(arm - control) for arm in others]
        adjusted = stats.holm([found.p_value for found in estimates])
        claims.append(any(stats.verdict(e.mean, p) != "inconclusive" for e, p in zip(estimates, adjusted, strict=True)))
    assert 0.025 < np.mean(claims) < 0.06


def test_verdicts_use_adjusted_p_values_and_the_metrics_direction():
    control, shift = np.zeros((3, 1)), np.array([[0.7], [1], [1.3]])  # p = 0.029
    assert list(results_of({"control": control, "a": shift}).effects.verdict) == ["better"]
    assert list(results_of({"control": control, "a": shift}, "flip").effects.verdict) == ["worse"]
    assert list(results_of({"control": control, "a": shift, "b": control}).effects.verdict) == ["inconclusive"] * 2


def test_one_seed_claims_nothing():
    results = results_of({"control": np.zeros((1, 9)), "a": np.ones((1, 9))})
    assert list(results.effects.verdict) == ["inconclusive"]
    assert "training variation is unmeasured" in " ".join(wording.evidence(results))


def test_a_diverged_seed_is_not_dropped():
    values = {"control": np.zeros((4, 1)), "a": np.array([[1], [1.01], [1.02]])}
    row = results_of(values, failures=[Failure("a", 3, "NaN")]).effects.iloc[0]
    assert row.verdict == "failed" and math.isnan(row.difference) and math.isnan(row["mean"])
