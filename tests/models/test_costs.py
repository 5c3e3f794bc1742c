import pytest
import torch
from spandrel.architectures.SAFMN import SAFMN
from spandrel.architectures.SPAN import SPAN
from torch import nn

from srcaps_lib import ablate
from srcaps_lib.models import build_model
from srcaps_lib.workbook.networks.cost import deployed_parameters, multiply_adds
from tests.helpers import tiny_model
from tests.own_code.networks import Correcting


@pytest.mark.parametrize(
    ("build", "scale", "thousands", "billions"),
    [
        (lambda: build_model("edsr", 4), 4, 1518, 114),
        (lambda: build_model("edsr", 2), 2, 1370, 316),
        (lambda: SAFMN(dim=36, upscaling_factor=4), 4, 240, 14),
        (lambda: SPAN(num_in_ch=3, num_out_ch=3, feature_channels=48, upscale=4), 4, 426, 24.5),
    ],
    ids=["EDSR-baseline x4", "EDSR-baseline x2", "SAFMN", "SPAN"],
)
def test_costs_are_the_published_ones(build, scale, thousands, billions):
    network = build()
    assert round(deployed_parameters(network) / 1e3) == thousands
    assert multiply_adds(network, scale) / 1e9 == pytest.approx(billions, abs=0.5)


class Attending(Correcting):
    """In windows of 32, to which it pads its input."""

    def __init__(self, looks_at_values=False):
        super().__init__()
        self.looks_at_values = looks_at_values

    def forward(self, image):
        height, width = image.shape[2:]
        if self.looks_at_values and image.max() > 2:
            image = image / 255
        padded = nn.functional.pad(image, (0, -width % 32, 0, -height % 32))
        windows = padded.unfold(2, 32, 32).unfold(3, 32, 32).flatten(4).flatten(2, 3).permute(0, 2, 3, 1)
        return super().forward(image) + nn.functional.scaled_dot_product_attention(windows, windows, windows).mean()


@pytest.mark.parametrize("looks_at_values", [False, True])
def test_attention_counts_with_its_padding_at_the_real_size(looks_at_values):
    convolutions, attention = 320 * 180 * 9 * 6 * (3 + 48), (10 * 6) * 2 * 1024**2 * 3
    assert multiply_adds(Attending(looks_at_values), 4) == convolutions + attention


def test_torchs_own_attention_layer_counts():
    class ByRows(Correcting):
        def __init__(self):
            super().__init__(width=8)
            self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

        def forward(self, image):
            rows = self.first(image).permute(0, 2, 3, 1).flatten(0, 1)
            return self.attention(rows, rows, rows, need_weights=False)[0]

    assert multiply_adds(ByRows(), 4) == 320 * 180 * (3 * 9 * 8 + 4 * 8 * 8 + 2 * 320 * 8)


def test_frozen_weights_count_and_those_for_training_alone_do_not():
    plain, supervised = tiny_model(), tiny_model(variant="multi_scale")
    supervised.head.requires_grad_(False)
    assert deployed_parameters(supervised) == sum(map(torch.numel, plain.parameters()))
    assert not supervised.head.weight.requires_grad and supervised.training


def test_arms_with_one_network_share_their_costs(brief):
    summary = ablate(**brief, loss="l2", blocks="1,2", seeds=1, steps=1, metrics="psnr").summary.set_index("arm")
    costs = summary[["parameters", "multiply_adds", "milliseconds"]]
    assert list(costs.loc["control"]) == list(costs.loc["l2"]) and (costs.milliseconds > 0).all()
    assert 0 == costs.parameters["bicubic"] < costs.parameters["control"] < costs.parameters["blocks=2"]
