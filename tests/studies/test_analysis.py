"""The analysis says what the studies said, and what a report shows is what ran."""

import shutil

import pytest

from srcaps_lib import ablate, analyse, train
from srcaps_lib.report.repeat import settings_section
from srcaps_lib.workbook.studies.tuning import Tuning
from tests.helpers import write_pictures


def differences(report):
    return sorted(report.groups[0].effects.dropna(subset="difference").query("arm.str.contains('l2')").difference)


def test_a_tuned_arm_is_compared_with_its_own_control(brief, monkeypatch):
    """Tuning leaves the arm at the default rate and moves the control, so the arm's runs serve two studies."""

    def record(self, place, outcome):
        self.scores[place] = -abs(place - (self.settings.loss == "l1"))

    monkeypatch.setattr(Tuning, "record", record)
    study = brief | {"loss": "l2", "steps": 2, "seeds": 1, "metrics": "psnr"}
    (tuned,) = differences(ablate(**study, tune="learning_rate"))
    assert differences(analyse(runs="all", metrics="psnr")) == [tuned]
    (untuned,) = differences(ablate(**study))
    assert tuned != untuned and differences(analyse(runs="all", metrics="psnr")) == sorted([tuned, untuned])

    shutil.rmtree("outputs/studies")
    report = analyse(runs="all", metrics="psnr")
    assert differences(report) == [] and "its control is not recorded" in str(report)


def test_each_arm_gets_the_p_value_of_its_own_study(brief):
    study = brief | {"steps": 2, "metrics": "psnr"}
    alone = [ablate(**study, loss=loss).groups[0].effects.verdict_p_value.item() for loss in ("l2", "ssim")]
    assert list(analyse(runs="all", metrics="psnr").groups[0].effects.verdict_p_value) == alone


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
        assert f'>{name}</th><td data-heading="Value">{value}<' in page
