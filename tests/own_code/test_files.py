"""The user's code files, and checkpoints of their classes."""

import sys
from pathlib import Path

import pytest
import torch

from srcaps_lib import analyse, evaluate, list_runs, train
from srcaps_lib.errors import StorageError
from srcaps_lib.models import MODELS
from srcaps_lib.upscale import load_model
from srcaps_lib.workbook.networks.building import network_at_start
from tests.helpers import one_job
from tests.own_code.networks import Correcting, Plain

IDEA = """
from pathlib import Path
from srcaps_lib.models import MODELS
from tests.own_code.networks import Correcting
Path("has run").touch()
MODELS["mine"] = Correcting
"""
IMAGE = torch.rand(1, 3, 9, 11)


def test_nothing_that_is_stored_runs_the_code_again(brief):
    Path("idea.py").write_text(IDEA)
    report = train(**brief, code="idea.py", model="mine", steps=1)
    assert "-p code idea.py" in report.save_report().read_text()
    Path("has run").unlink()
    del MODELS["mine"], sys.modules["idea"]
    assert len(list_runs()) == 1 and len(analyse(runs="all").groups) == 1
    for opening in (load_model, lambda run: evaluate(methods=run), lambda run: train(**brief, start=run)):
        with pytest.raises(StorageError, match="name its file with -p code"):
            opening(report.runs[0])
    assert not Path("has run").exists()


@pytest.mark.parametrize("wrapper", ["params", "params_ema"])
@pytest.mark.parametrize("options", [{"upscale": 4}, {"upscale": 3, "extra": True}])
def test_a_checkpoint_of_a_registered_class_opens_everywhere(tiny, wrapper, options):
    MODELS["mine"], network = Plain, Plain(**options)
    torch.save({"params": Plain(**options).state_dict()} | {wrapper: network.state_dict()}, "net_g.pth")
    assert torch.equal(load_model("net_g.pth")(IMAGE), network(IMAGE))
    job = one_job(tiny(start="net_g.pth", scale=options["upscale"]))
    assert torch.equal(network_at_start(job.recipe, 0, job.trained)(IMAGE), network(IMAGE))
    methods = {"File": "net_g.pth", "Module": network}
    scores = evaluate(methods=methods, scale=options["upscale"], test_data="test", metrics="psnr").scores
    assert list(scores.value[scores.arm == "File"]) == list(scores.value[scores.arm == "Module"])


def test_a_network_is_found_beside_its_loss_in_a_checkpoint():
    MODELS["mine"], network = Plain, Plain()
    torch.save({"state_dict": network.state_dict(prefix="model.") | {"loss.weight": torch.ones(3)}}, "last.ckpt")
    assert torch.equal(load_model("last.ckpt")(IMAGE), network(IMAGE))


def test_a_checkpoint_that_cannot_be_placed_says_what_would_help():
    network = Plain(width=10)
    torch.save({"params": network.state_dict()}, "net_g.pth")
    with pytest.raises(StorageError, match=r"(?i)architecture is unknown.*register its class"):
        load_model("net_g.pth")
    MODELS["plain"] = Plain
    with pytest.raises(StorageError, match=r"layers of the model plain, but other sizes.*width"):
        load_model("net_g.pth")
    MODELS["correcting"] = Correcting
    with pytest.raises(StorageError, match="fits the models plain and correcting"):
        load_model("net_g.pth", width=10)
    torch.save(Plain().state_dict(), "usual.pth")
    assert load_model("usual.pth", "plain", width=10).first.out_channels == 6
    assert torch.equal(load_model("net_g.pth", "plain", width=10)(IMAGE), network(IMAGE))
