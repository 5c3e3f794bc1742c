"""An error in the user's code names their file and line, and the likely cause, before any training."""

from pathlib import Path

import pytest

from srcaps_lib import train
from srcaps_lib.errors import SettingsError, StorageError
from srcaps_lib.models import MODELS
from srcaps_lib.upscale import load_model
from tests.helpers import train_one
from tests.own_code.networks import Correcting

HEAD = """from torch import nn
from srcaps_lib.augmentations import AUGMENTATIONS
from srcaps_lib.losses import LOSSES
from srcaps_lib.models import MODELS, VARIANTS
"""
REGISTRIES = {"loss": "LOSSES", "model": "MODELS", "variant": "VARIANTS", "augmentation": "AUGMENTATIONS"}
SHUFFLE = "nn.Conv2d(3, 48, 1), nn.PixelShuffle(4)"


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("loss", "def mine(sr, hr): return (sr - hr).abs()", r"idea.py, line 5\) must return one number.*mean"),
        ("loss", "def mine(sr, hr): sr.mean()", "must return one number, but returned NoneType"),
        ("loss", "def mine(sr, hr): return (sr - hr).abs().mean().detach()", r"line 5\) has no gradient"),
        ("loss", "def mine(sr, hr):\n  return (sr[..., 1:] - hr).mean()", r"(?s)idea.py, line 6.*differ in shape"),
        ("loss", "def mine(sr, hr):\n  return sr.numpy().mean()", r"(?s)line 6.*NumPy carries no gradient"),
        ("loss", "def mine(sr, hr, weight): return sr.mean()", "has no default for weight"),
        ("loss", "net = nn.Conv2d(3, 3, 1)\nmine = 1 / 0", r"(?s)idea.py cannot be run: ZeroDivisionError.*line 6"),
        ("loss", "def mine(:", r"(?s)cannot be run: SyntaxError.*line 5"),
        ("model", "def mine(scale): return nn.Conv2d(3, 3, 1)", r"into \(2, 3, 6, 6\), not \(2, 3, 24, 24\)"),
        ("model", f"mine = nn.Sequential({SHUFFLE})", "must be a class or a function that builds one"),
        (
            "model",
            "def mine(scale): return nn.Sequential(nn.PixelUnshuffle(2), nn.Conv2d(12, 192, 1), nn.PixelShuffle(8))",
            "Test pictures have any size",
        ),
        ("variant", "def mine(network):\n  network.haed.clear()", r"(?s)AttributeError.*idea.py, line 6"),
        ("variant", "def mine(network): return nn.Sequential(network)", "must edit the network in place"),
        ("augmentation", "def mine(lr, hr): return hr, lr", r"line 5\) must return the LR batch and then"),
    ],
)
def test_a_mistake_is_named(brief, kind, text, message):
    Path("idea.py").write_text(f"{HEAD}{text}\n{REGISTRIES[kind]}['mine'] = mine")
    with pytest.raises(SettingsError, match=message):
        train(**brief, code="idea.py", **{kind: "mine"})
    assert not Path("outputs/runs").exists()


def test_a_run_whose_model_is_not_registered_says_so(tiny):
    MODELS["mine"] = Correcting
    run = train_one(tiny(model="mine", steps=1))
    del MODELS["mine"]
    with pytest.raises(StorageError, match="the model 'mine', which is not registered"):
        load_model(run.folder)
