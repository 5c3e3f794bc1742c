import re
from pathlib import Path

import pytest
import yaml

from srcaps_lib import train
from srcaps_lib.errors import SettingsError
from tests.helpers import ROOT, first_jobs, request_of


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"stpes": 5}, "closest is 'steps'"),
        ({"loss": "sobel_l"}, "closest is 'sobel_l1'"),
        ({"loss": "l1+0.1*tree_ssim"}, "closest is 'three_ssim'"),
        ({"variant": "coordconv+partal_conv"}, "closest is 'partial_conv'"),
        ({"model": "esdr"}, "closest is 'edsr'"),
        ({"preset": "quikc"}, "closest is 'quick'"),
        ({"optimizer": "adamww"}, "closest is 'AdamW'"),
        ({"scale": 5}, "Choices: 2, 3, 4"),
        ({"preset": "paper", "scale": 3}, "Use 126"),
        ({"steps": 0}, "steps cannot be 0"),
        ({"steps": True}, "must be a number"),
        ({"steps": 2.5}, "steps cannot be 2.5"),
        ({"seeds": "1,2"}, "seeds cannot be"),
        ({"learning_rate": "nan"}, "learning_rate cannot be"),
        ({"learning_rate": "0,001"}, "For one number write 0.001"),
        ({"name": 1}, "-r instead of -p"),
        ({"name": "../outside"}, "one folder's name"),
        ({"name": ".."}, "one folder's name"),
        ({"primary_metric": "flip", "protocols": "y"}, "Unknown metric"),
        ({"devices": 3}, "split evenly"),
        ({"test_data": ","}, "test_data cannot be"),
    ],
)
def test_bad_settings_name_the_cause(parameters, message):
    with pytest.raises(SettingsError, match=re.escape(message)):
        request_of(**parameters)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"device": "cpuu"}, "closest is 'cpu'"),
        ({"device": "cuda:63"}, "not on this machine"),
        ({"model": "edsr", "variant": "no_capsules"}, "does not apply to 'edsr'"),
        ({"model": "edsr", "capsules": 2}, "keyword of the model srcaps, but this arm has the model edsr"),
        ({"optimizer": "os.getcwd"}, "not a subclass"),
        ({"optimizer": "absent.Optimizer"}, "cannot be imported"),
        ({"optimizer": "SparseAdam"}, "cannot take a step with SparseAdam"),
        ({"optimizer_options": "{beta: 1}"}, "beta"),
    ],
)
def test_impossible_studies_stop_before_training(tiny, parameters, message):
    with pytest.raises(SettingsError, match=message):
        first_jobs(tiny(**parameters))
    assert not Path("outputs/runs").exists()


def test_training_takes_one_loss(brief):
    with pytest.raises(SettingsError, match="one loss"):
        train(**brief, loss="l1,l2")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_preset_as_people_type_it(encoding):
    text = (
        "learning_rate: 1e-4\r\nsteps: 1e3\r\nloss: L1, Sobel_L1\r\ncompile: no\r\nensemble: 'false'\r\nscale: x2\r\n"
    )
    Path("params/mine.yaml").write_bytes((text + "optimizer_options: {eps: 1e-6}\r\n").encode(encoding))
    clean = {"learning_rate": 0.0001, "steps": 1000, "loss": ["l1", "sobel_l1"], "compile": False, "scale": 2}
    expected = request_of(**clean, optimizer_options={"eps": 0.000001}).changed(preset="mine")
    assert request_of(preset="mine").everything == expected.everything


@pytest.mark.parametrize("path", sorted((ROOT / "params").rglob("*.yaml")), ids=lambda path: path.name)
def test_every_params_file_is_valid_and_names_its_preset(path):
    values = yaml.safe_load(path.read_text())
    request = request_of(**values)
    assert request.settings.preset == values["preset"]
    if path.parent.name == "params":
        assert request.changed(preset=path.stem) == request_of(preset=path.stem)


def test_precedence_and_paths(book, monkeypatch):
    monkeypatch.chdir("notebooks")
    settings = request_of(preset="smoke", steps=5, batch_size=None).settings
    assert (settings.steps, settings.batch_size, settings.scale) == (5, 4, 4)
    assert settings.outputs == book / "outputs"
    (book / "a, b").mkdir()
    assert request_of(test_data="a, b").settings.test_data == ("a, b",)


def test_an_old_copy_of_the_paper_preset_is_still_the_papers():
    Path("params/paper.yaml").write_text("preset: paper\nsize: paper\nsteps: 7\n")
    settings = request_of(preset="paper").settings
    assert (settings.optimizer, settings.learning_rate, settings.batch_size, settings.steps) == ("Adam", 1e-4, 16, 7)
