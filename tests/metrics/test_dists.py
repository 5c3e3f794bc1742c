from importlib import resources
from unittest.mock import patch

import piq
import pytest
import torch
from torch import nn
from torchvision.models import vgg as architectures

from srcaps_lib.metrics import score
from tests.helpers import picture, tensor


def test_dists_is_piqs_on_the_same_weights(vgg):
    backbone = nn.ModuleDict({"features": architectures.make_layers(architectures.cfgs["D"])})
    backbone.load_state_dict(vgg)
    file = resources.files("torchmetrics") / "functional/image/dists_models/weights.pt"
    learnt = torch.load(str(file), weights_only=False)
    with (
        patch("torch.hub.load_state_dict_from_url", return_value=learnt),
        patch("piq.perceptual.vgg16", return_value=backbone),
    ):
        theirs = piq.DISTS()
    sr, hr = tensor(picture(32, 32, seed=1)), tensor(picture(32, 32))
    assert score(sr, hr, 4, "rgb", ["dists"])["dists"] == pytest.approx(theirs(sr[None], hr[None]).item(), abs=1e-3)
