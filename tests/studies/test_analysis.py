"""The analysis says what the studies said, and what a report shows is what ran."""

import json
import shutil
from pathlib import Path

import pytest
import scipy.stats

from srcaps_lib import ablate, analyse, evaluate, train
from srcaps_lib.report.figures import colour_of
from srcaps_lib.report.repeat import settings_section
from srcaps_lib.workbook.studies import tuning
from srcaps_lib.workbook.studies.results import VERDICT_NUMBERS
from tests.helpers import write_pictures


def differences(report):
    return sorted(report.groups[0].effects.dropna(subset="difference").query("arm.str.contains('l2')").difference)


def verdicts(report):
    """Each comparison's difference, with its verdict and that verdict's numbers."""
    rows = (row for group in report.groups for row in group.effects.to_dict("records"))
    return {round(row["difference"], 9): [str(row[name]) for name in ("verdict", *VERDICT_NUMBERS)] for row in rows}


def analysed(**parameters):
    return analyse(**{"runs": "all", "metrics": "psnr"} | parameters)


@pytest.fixture
def study(brief):
    return brief | {"loss": "l2", "steps": 2, "metrics": "psnr", "workers": 1}


@pytest.fixture
def control_wants_a_higher_rate(monkeypatch):
    """Twice the default, which is the highest that is tried. The other arms do best at the default."""

    def record(self, place, outcome):
        self.scores[place] = -abs(place - (self.settings.loss == "l1"))

    monkeypatch.setattr(tuning.Tuning, "record", record)
    monkeypatch.setattr(tuning.Tuning, "is_settled", property(lambda self: bool(self.scores)))


def test_a_tuned_arm_is_compared_with_its_own_control(study, control_wants_a_higher_rate):
    """The arm's runs serve two studies."""
    (tuned,) = differences(ablate(**study, seeds=1, tune="learning_rate"))
    assert differences(analysed()) == [tuned]
    (untuned,) = differences(ablate(**study, seeds=1))
    assert tuned != untuned and differences(analysed()) == sorted([tuned, untuned])

    shutil.rmtree("outputs/studies")
    report = analysed()
    assert differences(report) == [] and "its control is not recorded" in str(report)


def test_a_tuned_study_of_two_budgets_is_repeated_in_verdicts_and_words(study, control_wants_a_higher_rate):
    del study["steps"]
    said = ablate(**study, tune="learning_rate", across="steps=1,2", margin=5, look=2)
    report = analysed()
    assert verdicts(report) == verdicts(said) and [words[0] for words in verdicts(said).values()] == ["", "equivalent"]
    assert [group.has_verdicts for group in report.groups] == [True, False] and report.groups[0].margin == 5
    assert "No verdict on test at steps=1 for l2" in str(report)
    assert repr(report.show("studies")) == str(said)
    page = report.show("inventory", "studies").body
    assert "0.0002, is still at the edge of its grid" in page and "at the rate 0.0002 unless an arm names" in page
    assert sorted(report.summary.learning_rate.dropna()) == [1e-4, 1e-4, 2e-4, 2e-4]

    assert verdicts(analysed(margin=5)) == verdicts(said)
    assert [words[0] for words in verdicts(analysed(margin=6)).values()] == ["equivalent"] * 2
    next(run for run in said.runs[::-1] if run.name == "seed-1").joinpath("done.json").unlink()
    assert [words[0] for words in verdicts(analysed()).values()] == ["", ""]


def test_each_arm_keeps_the_verdict_of_its_own_study(study):
    """Judged together they would share one chance of a false verdict, and a second test set would get one too."""
    write_pictures("second", 1, seed=7)
    said = verdicts(ablate(**study | {"test_data": "test,second"})) | verdicts(ablate(**study | {"loss": "ssim"}))
    found = verdicts(analysed())
    assert [words[0] for difference, words in found.items() if difference not in said] == [""]
    assert {difference: found[difference] for difference in said} == said

    for path in Path("outputs/studies").iterdir():  # As the last release wrote them.
        entry = json.loads(path.read_text())
        pairs = [{"arm": each["arm"], "control": each["control"]} for each in entry["comparisons"]]
        path.write_text(json.dumps({"comparisons": pairs, "look": 1, "test_degradation": "none", "tuned": None}))
    report = analysed()
    assert all(report.groups[0].effects.verdict) and report.show("studies") is None


@pytest.mark.parametrize(
    ("obstacle", "word"), [("studies.results.has_passed", "control still linear"), ("runs.run.Run.blow_up", "blew up")]
)
def test_what_stood_in_a_verdicts_way_stays_in_its_way(study, monkeypatch, obstacle, word):
    monkeypatch.setattr("srcaps_lib.workbook.studies.results.gap_to_reference", lambda *_, **__: None)
    monkeypatch.setattr(f"srcaps_lib.workbook.{obstacle}", 10 if word == "blew up" else lambda *_: False)
    said = ablate(**study | {"steps": 20, "seeds": 1})
    report = analysed()
    assert [words[0] for words in verdicts(report).values()] == [word] and repr(report.show("studies")) == str(said)
    assert [group.still_linear != [] for group in report.groups] == [said.groups[0].still_linear != []]


def test_a_folder_of_seeds_has_an_interval_against_a_method_that_has_none(study, judged):
    seeds = ablate(**study, seeds=3).runs[0].parent
    for first, is_judged in (("pretrained", False), ("bicubic", True)):
        report = evaluate(methods={"first": first, "mine": seeds}, test_data="test", protocols="y", metrics="psnr")
        means = report.scores.groupby(["arm", "seed"], dropna=False).value.mean()
        interval = scipy.stats.ttest_1samp(means["mine"] - means["first"].item(), 0).confidence_interval()
        (row,) = report.groups[0].effects.itertuples()
        assert (row.difference_low, row.difference_high) == pytest.approx(interval)
        assert bool(row.verdict) == is_judged and "one seed" not in str(report)
        assert f"{interval.low:+.3f} to {interval.high:+.3f}" in str(report)


def test_an_arm_keeps_the_name_and_the_colour_that_its_study_gave(study):
    def looks(results):
        return {results.name(arm): colour_of(results, arm) for arm in results.arms}

    said = ablate(**study | {"loss": "l2,ssim"}, seeds=1, labels={"l2": "MSE", "bicubic": "Plain"})
    report = analysed()
    assert looks(report.groups[0]) == looks(said.groups[0]) and report.finding.endswith(said.finding)
    assert "srcaps l2" in report.show("inventory").body and "FLIP" not in report.show("metric_agreement").body
    assert "Base" in looks(analysed(labels={"control": "Base"}).groups[0])

    ablate(**study, seeds=1, control_loss="ssim")
    assert {"control (srcaps l1)", "control (srcaps ssim)", "l2"} < looks(analysed().groups[0]).keys()


def test_clean_and_degraded_scores_are_told_apart(brief):
    for degradation in ("none", "jpeg=50"):
        train(**brief, test_degradation=degradation, steps=1)
    assert {group.primary[0] for group in analyse(runs="all").groups} == {"test", "test under jpeg=50"}


def test_a_path_in_runs_stays_out_of_the_report(brief, book):
    (run,) = train(**brief, steps=1).runs
    report = analyse(runs=f"{run},train_data={book / 'train'}")
    assert report.runs == [run] and str(book.parent) not in report.save_report().read_text()


@pytest.mark.parametrize(("name", "is_credited"), [("urban_photos", False), ("Urban100", True)])
def test_only_a_sets_own_name_credits_its_authors(brief, name, is_credited):
    write_pictures(name, 1, seed=6)
    assert ("Huang" in train(**brief | {"test_data": name}, steps=1).show("limits").body) == is_credited


def test_settings_show_what_the_arms_had(tiny):
    arms = {"control": {"schedule": "cosine"}}
    request = tiny(start="pretrained", across="steps=1,2", arms=arms)
    page = settings_section("ablation", request, [], []).body
    for name, value in {"size": "that of the start", "steps": "1, 2", "schedule": "cosine"}.items():
        assert f'>{name}</div></th><td data-heading="Value">{value}<' in page
