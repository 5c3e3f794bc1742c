import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from srcaps_lib.metrics.scoring import METRICS
from srcaps_lib.report import verdict_text
from srcaps_lib.workbook.studies import stats
from srcaps_lib.workbook.studies.designs import Condition
from srcaps_lib.workbook.studies.results import Replicate, Results, trend_of


def results_of(values, metric="psnr", failures=(), **extra):
    """`values` maps an arm to its scores, (seeds, images)."""
    measure = {"dataset": "set", "protocol": "y", "metric": metric}
    draws = [
        Replicate(arm, seed, pd.DataFrame({"image": range(len(scores)), "value": scores} | measure))
        for arm, table in values.items()
        for seed, scores in enumerate(table)
    ]
    controls = {arm: "control" for arm in values if arm != "control"}
    return Results(
        [*draws, *failures], controls, ("set", "y", metric), (), **{"margin": METRICS[metric].margin} | extra
    )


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


MARGIN = 0.05


def is_false(verdict, truth):
    return {"better": truth <= 0, "worse": truth >= 0, "equivalent": abs(truth) >= MARGIN}.get(verdict, False)


@pytest.mark.parametrize("noise", [0.004, 0.02])
@pytest.mark.parametrize(
    "truths", [[0], [MARGIN], [0] * 8, [MARGIN, -MARGIN] * 3, [0, MARGIN], [0, 0, -MARGIN, 0.02, 1, 1]], ids=str
)
def test_at_most_one_study_in_twenty_makes_a_false_claim(truths, noise):
    random, studies, wrong = np.random.default_rng(0), 2000, 0
    for _ in range(studies):
        control, *others = random.normal(0, 1, 4) + random.normal(0, noise, (len(truths) + 1, 4))
        effects = [stats.estimate(arm + truth - control) for arm, truth in zip(others, truths, strict=True)]
        wrong += any(map(is_false, (found[0] for found in stats.verdicts(effects, MARGIN, True)), truths))
    assert wrong <= scipy.stats.binom.ppf(0.99, studies, 0.05)


@pytest.mark.parametrize("truth", [(0, 0, 0), (0.3, 0.3, 0.3), (0.3, 0.2, 0), (MARGIN, 0, 0)], ids=str)
def test_at_most_one_study_in_twenty_claims_a_false_trend(truth):
    holds = {
        "unclear": True,
        "holds": min(truth) > 0,
        "fades": truth[-1] < truth[0],
        "stays negligible": max(truth) < MARGIN,
    }
    random, wrong = np.random.default_rng(1), 0
    for _ in range(1000):
        control, *arms = random.normal(0, 0.015, (4, 3, 4))
        differences = [arm - control + np.array(truth)[:, None] for arm in arms]
        found = (
            stats.trend(list(map(stats.estimate, d)), stats.estimate(d[-1] - d[0]), MARGIN, 3) for d in differences
        )
        wrong += not all(holds.get(kind) for kind in found)
    assert wrong <= 50


@pytest.mark.parametrize(
    ("means", "trend"),
    [
        ((0.3, 0.3), "holds"),
        ((-0.3, -0.1), "fades"),
        ((0.3, 0), "fades"),
        ((0, -0.3), "grows"),
        ((0.3, 0.1, -0.2), "changes sign"),
        ((0.01, -0.01), "stays negligible"),
        ((0.3, 0, 0.3), "unclear"),
    ],
)
def test_trends(means, trend):
    noise = np.random.default_rng(0).normal(0, 0.004, (len(means), 5, 1))
    groups = [
        results_of({"control": np.zeros((5, 1)), "a": mean + n - n.mean()})
        for mean, n in zip(means, noise, strict=True)
    ]
    assert trend_of("a", groups) == trend
    groups = [replace(results, condition=Condition(position=place)) for place, results in enumerate(groups)]
    assert trend_of("a", groups[::-1]) == trend


def test_equivalence_is_two_one_sided_tests():
    arm = np.array([[0.01], [0.03], [-0.01], [0.02]])
    row = results_of({"control": np.zeros((4, 1)), "a": arm}).effects.iloc[0]
    sides = (
        scipy.stats.ttest_1samp(arm[:, 0], end, alternative=way) for end, way in ((-0.05, "greater"), (0.05, "less"))
    )
    assert row.verdict == "equivalent" and row.equivalence_p_value == pytest.approx(max(side.pvalue for side in sides))
    assert results_of({"control": np.zeros((4, 1)), "a": arm}, margin=0.02).effects.verdict.item() == "inconclusive"
    assert results_of({"control": np.zeros((4, 1)), "a": arm}, "ssim").effects.verdict.item() == "inconclusive"


def after_the_advice(mean, spread, studies=300):
    """The verdicts of studies of three seeds, and those of the inconclusive ones after they did as advised."""
    random, first, second = np.random.default_rng(0), [], []
    for seeds in random.normal(mean, spread, (studies, stats.MOST_SEEDS)):
        effect = stats.estimate(seeds[:3])
        (verdict,) = stats.verdicts([effect], MARGIN, True)
        first.append(verdict.word)
        if verdict.word == "inconclusive":
            count = int(min(stats.seeds_for_next_look(effect, verdict, MARGIN, 1), stats.MOST_SEEDS))
            second.append(stats.verdicts([stats.estimate(seeds[:count])], MARGIN, True, look=2)[0].word)
    return first, second


@pytest.mark.parametrize(("mean", "spread"), [(0, 0.1), (0.03, 0.04), (0.08, 0.1), (0.1, 0.05)])
def test_the_advised_seeds_settle_four_studies_in_five(mean, spread):
    _, second = after_the_advice(mean, spread)
    assert np.mean([word != "inconclusive" for word in second]) >= 0.8


def test_the_advice_asks_for_few_more_seeds_than_a_known_effect_needs():
    """Half a deviation takes 57 seeds for an 80% chance at the second look's level, by the noncentral t."""
    assert scipy.stats.nct.sf(scipy.stats.t.isf(0.0025, 56), 56, 0.5 * 57**0.5) == pytest.approx(0.8, abs=0.01)
    assert 57 <= stats.Estimate(0.5, 1 / 15**0.5, 15).seeds_needed(None, stats.level_of(2)) < 4 * 57


@pytest.mark.parametrize(("truth", "spread"), [(0, 0.03), (0, 0.1), (MARGIN, 0.03)])
def test_a_user_who_keeps_following_the_advice_is_rarely_misled(truth, spread, monkeypatch):
    monkeypatch.setattr(stats, "MOST_SEEDS", 60)  # Nobody trains more, and the estimate is then quicker.
    random, studies, wrong_at_look = np.random.default_rng(2), 1000, np.zeros(5)
    for _ in range(studies):
        differences, seeds = random.normal(truth, spread, 60), 3
        for look in range(1, 5):
            effect = stats.estimate(differences[: int(seeds)])
            (verdict,) = stats.verdicts([effect], MARGIN, True, look)
            wrong_at_look[look] += is_false(verdict.word, truth)
            if verdict.word != "inconclusive":
                break
            seeds = stats.seeds_for_next_look(effect, verdict, MARGIN, look)
            if math.isinf(seeds):
                break
    # The first look is wrong in at most 5% of studies, as the test above shows.
    assert wrong_at_look[2:].sum() / studies < 0.01 and wrong_at_look.sum() / studies < 0.06


@pytest.mark.parametrize("seed", range(10))
def test_the_interval_and_the_p_value_say_what_the_verdict_says(seed):
    random = np.random.default_rng(seed)
    arms = {f"{n}": random.normal(random.choice([0, 0.03, 0.1, 1]), 0.015, (4, 1)) for n in range(1 + seed % 5)}
    results = results_of({"control": np.zeros((4, 1))} | arms, look=1 + seed // 5)
    for row in results.effects.itertuples():
        assert (row.verdict_p_value < 0.05) == (row.verdict != "inconclusive")
        if row.verdict == "equivalent":
            assert -MARGIN < row.verdict_low < row.verdict_high < MARGIN
        else:
            assert (row.verdict_low > 0) == (row.verdict == "better")


def test_the_answer_of_an_equivalence_shows_its_own_interval_and_the_pictures():
    arm = np.array([[-0.035], [-0.01], [0.005]]) + np.array([-0.02, 0, 0.02])
    results = results_of({"control": np.zeros((3, 3)), "a": arm})
    low, high = scipy.stats.ttest_1samp(arm.mean(1), 0).confidence_interval(0.9)
    text = " ".join(verdict_text.evidence(results))
    assert results.effects.difference_low.item() < -MARGIN and "is equivalent" in verdict_text.headline(results)[1]
    assert f"{low:+.3f} to {high:+.3f} (90%)" in text and "these 3 pictures, of which 2 agree" in text


def test_verdicts_use_adjusted_p_values_and_the_metrics_direction():
    control, shift = np.zeros((3, 1)), np.array([[0.7], [1], [1.3]])  # p = 0.029
    assert list(results_of({"control": control, "a": shift}).effects.verdict) == ["better"]
    assert list(results_of({"control": control, "a": shift}, "flip").effects.verdict) == ["worse"]
    assert list(results_of({"control": control, "a": shift, "b": control}).effects.verdict) == [
        "inconclusive",
        "equivalent",
    ]


def test_one_seed_claims_nothing():
    results = results_of({"control": np.zeros((1, 9)), "a": np.ones((1, 9))})
    assert list(results.effects.verdict) == ["inconclusive"]
    assert "training variation is unmeasured" in " ".join(verdict_text.evidence(results))


def test_a_diverged_seed_is_not_dropped():
    values = {"control": np.zeros((4, 1)), "a": np.array([[1], [1.01], [1.02]])}
    row = results_of(values, failures=[Replicate("a", 3, failure="NaN")]).effects.iloc[0]
    assert row.verdict == "failed" and math.isnan(row.difference) and math.isnan(row["mean"])
