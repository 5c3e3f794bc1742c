import pytest
import torch
from spandrel.architectures.SAFMN import SAFMN
from spandrel.architectures.SeemoRe import SeemoRe
from spandrel.architectures.SPAN import SPAN
from torch import nn
from torch.utils.checkpoint import checkpoint
from torchvision.ops import DeformConv2d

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
    assert multiply_adds(network, scale)[0] / 1e9 == pytest.approx(billions, abs=0.5)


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
    assert multiply_adds(Attending(looks_at_values), 4) == (convolutions + attention, [])


def test_torchs_own_attention_layer_counts():
    class ByRows(Correcting):
        def __init__(self):
            super().__init__(width=8)
            self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

        def forward(self, image):
            rows = self.first(image).permute(0, 2, 3, 1).flatten(0, 1)
            return self.attention(rows, rows, rows, need_weights=False)[0]

    assert multiply_adds(ByRows(), 4) == (320 * 180 * (3 * 9 * 8 + 4 * 8 * 8 + 2 * 320 * 8), [])


class Around(nn.Module):
    """`use` is how it applies its one layer."""

    def __init__(self, layer, use):
        super().__init__()
        self.layer, self.use = layer, use

    def forward(self, image):
        return self.use(self.layer, image)


CONVOLUTION, PIXELS = 3 * 3 * 9, 320 * 180
USES = {
    "checkpoint": lambda conv, image: checkpoint(conv, image, use_reentrant=True),
    "no_grad": torch.no_grad()(lambda conv, image: conv(image)),
    "inference_mode": torch.inference_mode()(lambda conv, image: conv(image)),
    "views": lambda conv, image: nn.functional.conv2d(image, conv.weight.mT, conv.bias[:3], padding=1),
    "data": lambda conv, image: nn.functional.conv2d(image, conv.weight.data, padding=1) + conv.bias.sum().item(),
}


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("use", USES)
def test_a_layer_counts_however_it_is_used(use):
    network = Around(nn.Conv2d(3, 3, 3, padding=1), USES[use])
    assert deployed_parameters(network) == CONVOLUTION + 3
    assert multiply_adds(network, 4) == (CONVOLUTION * PIXELS, [])


def test_a_complex_weight_is_two_numbers_and_its_transform_is_named():
    gains = nn.ParameterList([torch.ones(3, 1, 1, dtype=torch.cfloat)])
    network = Around(gains, lambda gains, image: torch.fft.irfft2(torch.fft.rfft2(image) * gains[0]))
    assert deployed_parameters(network) == 6 and multiply_adds(network, 4) == (0, ["fft_c2r", "fft_r2c"])


def test_a_deformable_convolution_costs_what_a_plain_one_does():
    network = Around(DeformConv2d(3, 3, 3, padding=1), lambda conv, image: conv(image, image.repeat(1, 6, 1, 1)))
    assert deployed_parameters(network) == CONVOLUTION + 3
    assert multiply_adds(network, 4) == (CONVOLUTION * PIXELS, [])


def test_experts_count_although_one_picture_does_not_choose_them():
    network = SeemoRe(num_layers=1, embedding_dim=12)  # It also takes only one image at a time.
    assert deployed_parameters(network) == sum(map(torch.numel, network.parameters()))
    assert multiply_adds(network, 4)[0] > (3 * 12 + 12 * 48) * 9 * PIXELS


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
