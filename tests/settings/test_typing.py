"""Settings as people write them, in keywords, files and presets."""

import random
import shlex
from pathlib import Path

import pytest
from papermill.cli import _resolve_type

from srcaps_lib import train
from srcaps_lib.errors import SettingsError
from srcaps_lib.losses import LOSSES
from srcaps_lib.notebook.as_typed import check_command_as_typed
from srcaps_lib.report.repeat import repeat_command
from srcaps_lib.workbook.settings import read_request
from srcaps_lib.workbook.studies.designs import studies_of
from tests.helpers import first_jobs, request_of


def arms_of(**parameters):
    return studies_of("ablation", read_request(parameters, "ablation"))[-1].arms


@pytest.mark.parametrize(
    ("parameters", "spelling"),
    [
        ({"steps": "2,400"}, "write 2400"),
        ({"steps": "[2,400]"}, "write 2400"),
        ({"steps": "10,000"}, "write 10000"),
        ({"steps": "3.000"}, "Write 3000 or 3"),
        ({"across": "steps=300,1,200"}, "write 1200"),
        ({"learning_rate": "2,5e-4"}, "write 2.5e-4"),
        ({"gradient_clip": "0,5"}, "write 0.5"),
        ({"arms": {"long": {"steps": "1,200"}}}, "write 1200"),
        ({"arms": "{long: {steps: 1,200}}"}, "cuts a number in two"),
    ],
)
def test_what_can_be_read_two_ways_is_refused_with_its_spelling(parameters, spelling):
    with pytest.raises(SettingsError, match=spelling):
        arms_of(**parameters)


@pytest.mark.parametrize(
    ("name", "typed", "values"),
    [
        ("routing_iterations", "3,1", (3, 1)),
        ("steps", "150,600", (150, 600)),
        ("steps", "2, 400", (2, 400)),
        ("learning_rate", "1e-3,5e-4", (1e-3, 5e-4)),
        ("ema", "none,0.99", (None, 0.99)),
    ],
)
def test_plain_lists_stay_lists(name, typed, values):
    assert request_of(**{name: typed}).values_of(name) == values


def test_a_number_with_thousands_marks_is_never_read_as_less():
    generator = random.Random(0)
    for _ in range(60):
        steps = generator.choice([1, 2, 3, 5, 9]) * 1000 + generator.choice([0, 200, 500, 50_000, 10**6])
        typed = f"{steps:,}".replace(",", generator.choice(",."))
        if not typed.startswith("5") or steps < 10_000:  # 51,200 is a usual list, and is taken as one.
            with pytest.raises(SettingsError, match=r"(?i)comma|dot"):
                request_of(steps=typed)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps: 0600", "base 8"),
        ("steps: 0_600", "base 8"),
        ("steps: [1,200, 4,800]", "write 1200"),
        ("learning_rate: [2,5e-4]", r"write 2\.5e-4"),
        ("steps: 3.000", "Write 3000 or 3"),
        ("steps: 5\nseeds: 2\nsteps: 6", "'steps' is given twice, again in line 3"),
        ("arms:\n  a: {loss: l2}\n  a: {loss: ssim}", "'a' is given twice"),
    ],
)
def test_a_file_loses_nothing_in_silence(text, message):
    Path("params/mine.yaml").write_text(text)
    with pytest.raises(SettingsError, match=message):
        request_of(preset="mine")
    with pytest.raises(SettingsError, match=message):
        check_command_as_typed(["papermill", "in.ipynb", "out.ipynb", "-f", "params/mine.yaml"])


@pytest.mark.parametrize("spelling", ["control", "Control"])
def test_every_arm_inherits_the_controls_changes(spelling):
    arms = arms_of(arms={spelling: {"optimizer": "SGD"}, "named": {"loss": "l2"}}, variant="coordconv", ema="none,0.9")
    assert list(arms) == ["control", "coordconv", "ema=0.9", "named"]
    assert {arm.optimizer for arm in arms.values()} == {"SGD"}


@pytest.mark.parametrize("control", [{"control_loss": "l2"}, {"arms": {"control": {"loss": "l2"}}}])
def test_l1_is_an_arm_beside_another_control(control):
    losses = {name: arm.loss for name, arm in arms_of(**control, loss="l1,ssim").items()}
    assert losses == {"control": "l2", "l1": "l1", "ssim": "ssim"}


def test_a_model_is_an_arm_beside_a_control_of_another():
    assert [arm.model for arm in arms_of(arms={"control": {"model": "edsr"}}, model="rdn").values()] == ["edsr", "rdn"]


@pytest.mark.parametrize(
    ("notebook", "parameters", "message"),
    [
        ("ablation", {"arms": {"control": {"loss": "l2"}}, "control_loss": "ssim"}, "both in arms and by control_loss"),
        ("ablation", {"arms": {"a": {"Steps": 4, "steps": 6}}}, "one value for each"),
        ("baselines", {"arms": {"control": {"steps": 4}}}, "The control here is srcaps l1"),
    ],
)
def test_a_setting_that_would_be_lost_is_refused(notebook, parameters, message):
    with pytest.raises(SettingsError, match=message):
        studies_of(notebook, read_request(parameters, notebook))


@pytest.mark.parametrize("typed", ["0,5", "2,5e-4"])
def test_a_decimal_comma_is_seen_in_a_keyword_whose_default_is_whole(typed):
    LOSSES["mine"] = lambda sr, hr, weight=1: sr.mean()
    with pytest.raises(SettingsError, match="comma"):
        request_of(weight=typed)
    assert request_of(weight="1,4").values_of("weight") == request_of(weight=range(1, 5, 3)).values_of("weight")


@pytest.mark.parametrize("keywords", [{"ws": (2, 5)}, {"ws": [(1, 2), (3, 4)]}, {"mode": "007"}, {"tau": [1, 400]}])
def test_a_repeat_command_holds_keywords_of_any_kind(keywords):
    LOSSES["mine"] = lambda sr, hr, ws=(1, 2), mode="a", tau=1.0: sr.mean()
    request = read_request({"loss": "mine"} | keywords, "ablation")
    words = shlex.split(repeat_command("ablation", request))[3:]
    passed = {
        name: value if flag == "-r" else _resolve_type(value)
        for flag, name, value in zip(words[::3], words[1::3], words[2::3], strict=True)
    }
    assert read_request(passed, "ablation") == request


def test_a_file_of_arms_is_read_whole():
    Path("study.yaml").write_text("steps: 7\nseeds: 5\narms:\n  wide: {features: 48}")
    wide = arms_of(arms="study.yaml", seeds=2)["wide"]
    assert (wide.features, wide.steps, wide.seeds) == (48, 7, 2)


def test_presets_follow_their_whole_chain():
    Path("params/lab.yaml").write_text("preset: paper\nsteps: 50\nseeds: 9")
    Path("params/mine.yaml").write_text("preset: lab\nseeds: 4")
    settings = request_of(preset="mine").settings
    assert (settings.size, settings.optimizer, settings.steps, settings.seeds) == ("paper", "Adam", 50, 4)
    Path("study.yaml").write_text("preset: lab\narms: {wide: {features: 48}}")
    Path("params/other.yaml").write_text("arms: study.yaml")
    assert request_of(preset="other").settings.size == "paper"
    Path("params/lab.yaml").write_text("preset: mine")
    with pytest.raises(SettingsError, match="in a circle"):
        request_of(preset="mine")


@pytest.mark.parametrize("preset", ["quick", "mine"])
def test_a_repeat_command_holds_the_users_edits_to_a_preset(preset):
    path = Path(f"params/{preset}.yaml")
    path.write_text("preset: quick\nsteps: 77\nema: 0.9")
    request = read_request({"preset": preset, "loss": "l2"}, "ablation")
    words = shlex.split(repeat_command("ablation", request))
    path.unlink()  # As in a colleague's workbook.
    repeated = read_request(dict(zip(words[4::3], words[5::3], strict=True)), "ablation").settings
    assert (repeated.steps, repeated.ema, repeated.loss) == (77, 0.9, "l2")


def test_a_network_too_large_for_memory_is_refused_unbuilt(tiny):
    with pytest.raises(SettingsError, match="Choose a smaller network"):
        first_jobs(tiny(features=1024, blocks=16, layers=16, capsules=32))


def test_a_run_is_validated_at_most_once_a_step(brief):
    assert len(train(**brief, steps=3, validations=10**9).groups[0].history.validation_psnr.dropna()) == 4
