"""A verdict is given only where it means what it says."""

import re
import shutil
from pathlib import Path

import pytest

from srcaps_lib import ablate, analyse, evaluate, train
from srcaps_lib.errors import SettingsError
from srcaps_lib.losses import LOSSES
from srcaps_lib.report.repeat import repeat_command
from srcaps_lib.workbook.settings import read_request
from srcaps_lib.workbook.studies.designs import studies_of
from tests.helpers import request_of, write_pictures


def verdicts(report):
    return report.groups[-1].primary_rows.set_index("arm").verdict.to_dict()


def test_an_arm_below_bicubic_did_not_train(brief, judged):
    report = ablate(**brief, learning_rate="1e-4,0.2", loss="l2")
    assert verdicts(report)["learning_rate=0.2"] == "did not train"
    assert verdicts(report)["l2"] in ("better", "worse", "equivalent", "inconclusive")
    assert "learning_rate=0.2 did not train: a run ended" in report.finding and "dB below bicubic" in report.finding
    assert report.finding.index("l2") < report.finding.index("did not train")  # The other arm's answer comes first.
    assert "0.0001 for l2, 0.2 for learning_rate=0.2" in str(report)
    assert "needs a lower rate: try learning_rate 0.04 for that arm." in str(report)
    assert "did not train" in verdicts(analyse(runs="all")).values()


@pytest.mark.parametrize(
    ("changes", "ending", "cause"),
    [
        ({"learning_rate": 0.2}, "below bicubic", "the rate is probably too high"),
        ({"start": "random", "learning_rate": 5e-3}, "below bicubic", "has not caught up"),
        ({"control_loss": "1e39*l1"}, "diverged", "gives no finite number"),
    ],
)
def test_a_control_that_did_not_train_is_the_headline(brief, judged, changes, ending, cause):
    report = ablate(**brief | {"loss": "l2"} | changes)
    assert "did not train" in report.finding and "control" in report.finding
    assert ending in str(report) and cause in str(report) and "would take" not in str(report)
    assert verdicts(report)["l2"] in ("did not train", "control failed")


def test_an_arm_clearly_below_its_start_did_not_train(brief, judged):
    LOSSES["brighter"] = lambda sr, hr: (sr - hr - 0.1).abs().mean()
    report = train(
        **brief | {"test_data": "builtin_smoke"}, start="pretrained", loss="brighter", steps=4, learning_rate=1.5e-4
    )
    bicubic, start, tuned = report.groups[0].primary_rows["mean"]
    assert bicubic < tuned < start - 0.25 and f"ended {start - tuned:.3f} dB below its start" in report.finding


@pytest.mark.parametrize("steps", [19, 20])
def test_a_runs_length_alone_makes_it_a_smoke_test(brief, steps):
    page = train(**brief, steps=steps, metrics="psnr", model="srcnn").save_report()
    for text in ((page.parents[1] / "index.html").read_text(), analyse(runs="all").show("inventory").body):
        assert ("smoke test, whose scores mean nothing" in text) == (steps < 20)


def test_a_smoke_test_shows_no_verdict_and_no_diagnosis(brief):
    report = ablate(**brief, learning_rate="1e-4,0.2", loss="l2", across="steps=7,8", metrics="psnr")
    assert verdicts(report)["learning_rate=0.2"] == "did not train" and report.finding.startswith("Everything ran")
    for path in report.save_report().parent.iterdir():
        if path.suffix in (".html", ".md", ".tex"):
            text = re.sub(r"(?s)<style>.*?</style>|data:image[^\"]*", "", path.read_text())
            assert not re.search("did not train|nconclusive|>equivalent|better|worse|too high|<strong>", text), path


def test_the_advice_to_add_seeds_names_the_second_look_and_nothing_else_counts_looks(brief, monkeypatch):
    monkeypatch.setattr("srcaps_lib.workbook.runs.recipe.SMOKE_TEST_STEPS", 1)
    monkeypatch.setattr("srcaps_lib.workbook.studies.results.Results.obstacle", lambda *_: None)
    monkeypatch.setattr("srcaps_lib.workbook.studies.results.gap_to_reference", lambda *_, **__: None)
    study = brief | {"steps": 1, "batch_size": 1, "loss": "l2", "margin": 1e-9, "metrics": "psnr"}
    first = ablate(**study, seeds=2)
    assert re.search(r"-p seeds \d+ -p look 2", str(first)) and "The control trains with the loss l1." in str(first)
    assert ablate(**study, seeds=3).groups[0].effects.verdict_confidence.item() == 0.95
    second = ablate(**study, seeds=3, look=2)
    row = second.groups[0].effects.iloc[0]
    assert row.verdict_confidence == 0.995 and row.adjusted_p_value == pytest.approx(min(10 * row.p_value, 1))
    assert "This is look 2" in str(second) and "-p look 2" in repeat_command("ablation", second.request)


@pytest.mark.parametrize("across", ["steps=32,8", "size=paper,tiny", "ema=0.9,none"])
def test_conditions_are_ordered_by_their_values(across):
    first, second = studies_of("ablation", request_of(across=across))
    assert first.condition.position > second.condition.position


def test_an_arm_that_did_not_train_has_no_trend(brief, judged):
    report = ablate(**brief, loss="l2", across="learning_rate=0.2,1e-4", seeds=1, metrics="psnr")
    assert "has no trend. Under learning_rate=0.2: did not train" in str(report)


def test_a_note_names_its_condition(brief):
    lines = str(ablate(**brief, across="steps=2,1", ema=0.9, seeds=1)).splitlines()
    assert any(line.startswith("Under steps=2: With ema 0.9 and 2 steps, 81%") for line in lines)


@pytest.fixture
def no_smoke_test(brief, monkeypatch):
    """One step counts as a training, and ends far from the linear filter."""
    monkeypatch.setattr("srcaps_lib.workbook.runs.recipe.SMOKE_TEST_STEPS", 1)
    monkeypatch.setattr("srcaps_lib.workbook.studies.results.gap_to_reference", lambda *_, **__: None)
    return brief | {"loss": "l2", "metrics": "psnr", "workers": 1}


def scored_again(study, **changes):
    methods = {arm: runs[0].folder.parent for arm, runs in study.groups[-1].runs.items()}
    return evaluate(**{"methods": methods, "test_data": "test", "protocols": "y", "metrics": "psnr"} | changes)


def test_evaluate_holds_seeds_to_the_bar_of_their_study(no_smoke_test, monkeypatch):
    said = ablate(**no_smoke_test, steps=1)
    again = scored_again(said)
    assert verdicts(said)["l2"] == verdicts(again)["l2"] == "control still linear"
    assert again.groups[0].linear_score == pytest.approx(said.groups[0].mean("linear filter"))
    shutil.rmtree("train")
    write_pictures("other", 1, seed=7)
    assert verdicts(scored_again(said, test_data="other", output_dir="elsewhere"))["l2"] == "control still linear"

    shutil.rmtree("outputs/linear")
    unchecked = scored_again(said)
    assert verdicts(unchecked)["l2"] == "" and "cannot be checked, so there is no verdict" in str(unchecked)
    write_pictures("train", 4, seed=0)
    ablate(**no_smoke_test, steps=1)
    monkeypatch.setattr("srcaps_lib.workbook.runs.run.Run.blow_up", 1)
    blown = scored_again(said)
    assert verdicts(blown)["l2"] == "blew up" and "Many networks learn" not in str(blown)


def test_evaluate_says_which_runs_are_smoke_tests_and_names_them_in_words(brief):
    said = ablate(**brief, loss="l2", steps=1, start="random", metrics="psnr", workers=1)
    assert scored_again(said).finding == "Everything ran. This is a smoke test, whose scores mean nothing."
    text = str(scored_again(said, methods=["pretrained", said.runs[0], said.runs[-1].parent]))
    assert "whose scores mean nothing: srcaps l1 (seed 0), srcaps l2." in text and "scores of srcaps" not in text


def test_the_advice_to_train_longer_works_under_across(no_smoke_test):
    report = ablate(**no_smoke_test, across="steps=1,2", seeds=1)
    assert "Train longer, with -p across steps=2,8" in report.finding
    assert "-p steps" not in repeat_command("ablation", report.request)  # The preset's would be refused.


def test_across_overrides_a_preset_or_its_file_but_not_what_was_typed():
    with pytest.raises(SettingsError, match="Leave out steps"):
        read_request({"across": "Steps=30,90", "steps": 360}, "ablation")
    file = {"steps": 360, "seeds": 2}
    Path("params/mine.yaml").write_text(str(file))
    for allowed in ({"preset": "mine"}, file, {"steps": 90}):
        studies = studies_of("ablation", read_request({"across": "steps=30,90"} | allowed, "ablation"))
        assert [study.settings.steps for study in studies] == [30, 90]
