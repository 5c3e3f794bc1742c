"""A network is its `forward`: every faster path gives its numbers, or is not taken."""

import random

import pytest
import torch
from torch import nn

from srcaps_lib import evaluate, train
from srcaps_lib.errors import SettingsError
from srcaps_lib.images import downscale, read_image
from srcaps_lib.metrics import score
from srcaps_lib.models import MODELS, VARIANTS, capsules
from srcaps_lib.upscale import ApproximateTilingWarning, load_model, upscale
from srcaps_lib.upscale.to_onnx import to_onnx
from srcaps_lib.workbook.networks.building import network_at_start
from srcaps_lib.workbook.networks.probing import perturbed_weights
from srcaps_lib.workbook.speed.fused_layers import EvenBlock, OneStepUPNet
from srcaps_lib.workbook.speed.routing import ProductRoutedConv
from srcaps_lib.workbook.speed.shortcuts import for_inference
from tests.helpers import one_job, picture, tensor, tiny_model, write_pictures
from tests.own_code.networks import Correcting, Dilated, Pooling, Viewing

ROUTE = capsules.route
IMAGE = tensor(picture(70, 90))  # Large enough for the shortcuts.


def hook_after(network, name):
    network.get_submodule(name).register_forward_hook(lambda layer, given, output: output.tanh())


def hook_before(network, name):
    network.get_submodule(name).register_forward_pre_hook(lambda layer, given: given[0].abs())


def hook_on_large_pictures(network, name):
    network.get_submodule(name).register_forward_hook(
        lambda layer, given, output: output / (1 + (output.shape[2] > 40))
    )


def mirror_padding(network, name):
    network.get_submodule(name).padding_mode = "reflect"


def dilate(network, name):
    layer = network.get_submodule(name)
    layer.dilation, layer.padding = (7, 7), tuple(7 * side for side in layer.padding)


def add_activation(network, name):
    network.set_submodule(name, nn.Sequential(network.get_submodule(name), nn.LeakyReLU(0.5)))


def replace_forward(network, name):
    layer = network.get_submodule(name)
    layer.forward = lambda image: nn.Conv2d.forward(layer, image).sin()


def drop_bias(network, name):
    network.get_submodule(name).bias = None


EDITS = hook_after, hook_before, hook_on_large_pictures, mirror_padding, dilate, add_activation, replace_forward
EDITS += (drop_bias,)


def convolutions(network):
    return [name for name, layer in network.named_modules() if isinstance(layer, nn.Conv2d)]


def own_output(network, image=IMAGE):
    with torch.no_grad():
        return network(image[None])[0].clamp(0, 1)


@pytest.mark.parametrize("seed", range(30))
def test_random_edits_never_make_a_result_differ_from_forward(seed):
    choose = random.Random(seed).choice
    name = choose(["srcaps", "srcaps", "srcaps", "edsr", "rdn", "wdsr", "srcnn"])
    options = {"routing_iterations": choose([1, 1, 2])} if name == "srcaps" else {}
    network, edit = tiny_model(name, choose([2, 3, 4]), shake=0.03, start="interpolating", **options), choose(EDITS)
    edit(network, choose([choose(convolutions(network)), choose(convolutions(network)[-3:])]))
    expected = own_output(network.eval())
    torch.testing.assert_close(upscale(network, IMAGE), expected, atol=2e-4, rtol=0)
    small = IMAGE[:, :20, :25]
    torch.testing.assert_close(upscale(network, small), own_output(network, small), atol=2e-4, rtol=0)
    if edit is not hook_on_large_pictures:  # A tile is another size.
        torch.testing.assert_close(upscale(network, IMAGE, tile=30), expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("edit", [hook_after, mirror_padding, add_activation, drop_bias])
@pytest.mark.parametrize("layer", ["tail.upnet.steps.1", "tail.upnet.to_rgb", "body.0.layers.1.conv"])
def test_training_follows_the_gradient_of_an_edited_forward(tiny, edit, layer):
    VARIANTS["edited"] = lambda network: edit(network, layer)
    job = one_job(tiny(variant="edited", routing_iterations=1, start="random"))
    lr, hr = job.patches(torch.device("cpu")).batch(0)
    trainee, plain = job.trainee(torch.device("cpu")), network_at_start(job.recipe, 0)
    trainee.fit([(lr, hr)], 1)
    (plain(lr) - hr).abs().mean().backward()
    for found, expected in zip(trainee.network.parameters(), plain.parameters(), strict=True):
        assert (found.grad - expected.grad).norm() < 1e-2 * expected.grad.norm()


def test_a_stored_score_is_that_of_forward(brief):
    VARIANTS["bent"] = lambda network: hook_after(network, "tail.upnet.steps.0")
    write_pictures("large", 1, seed=9, height=280, width=360)
    result = train(**brief | {"test_data": "large"}, variant="bent", metrics="psnr")
    hr = read_image("large/0.png")
    sr = own_output(load_model(result.runs[0]), (downscale(hr, 4).clamp(0, 1) * 255).round() / 255)
    assert result.scores.value.iloc[-1] == pytest.approx(score(sr, hr, 4, "y", ["psnr"])["psnr"], abs=2e-3)


def test_the_shipped_models_are_still_fused():
    for name in ("pretrained", "photo"):
        assert {EvenBlock, OneStepUPNet} <= set(map(type, for_inference(load_model(name)).modules()))


def test_tiles_do_not_believe_a_wrong_reach():
    network = Dilated().eval()
    torch.testing.assert_close(upscale(network, IMAGE, tile=20), own_output(network), atol=1e-5, rtol=0)


def test_a_network_that_sees_everything_is_scored_whole(monkeypatch):
    network = Pooling().eval()
    with pytest.warns(ApproximateTilingWarning):
        upscale(network, IMAGE, tile=20)
    torch.testing.assert_close(upscale(network, IMAGE, memory=1e5, may_approximate=False), own_output(network))


def test_a_network_that_refuses_our_layout_trains_in_its_own(brief):
    MODELS["viewing"] = Viewing
    train(**brief, model="viewing").raise_for_failures()


def test_a_module_is_scored_as_it_stands_and_left_alone(small_data):
    network = Correcting()
    with perturbed_weights(network):
        scores = evaluate(methods={"Mine": network}, test_data="test", protocols="y", metrics="psnr").scores
        hr = read_image("test/0.png")
        sr = own_output(network, (downscale(hr, 4).clamp(0, 1) * 255).round() / 255)
    assert scores.value[0] == pytest.approx(score(sr, hr, 4, "y", ["psnr"])["psnr"], abs=2e-3) and network.training


def test_an_export_that_would_differ_is_refused():
    class Branching(Correcting):
        def forward(self, image):
            return super().forward(image) * (0.5 if torch.compiler.is_exporting() else 1)

    with pytest.raises(SettingsError, match="cannot be exported"):
        to_onnx(Branching())


def detached(votes, bias, iterations, constant):
    first = ROUTE(votes, bias, iterations, constant)[1].detach()
    return capsules.squash((first * votes).sum(0) + bias, constant), first


def clamped(votes, bias, iterations, constant):
    return ROUTE(votes.clamp(-50, 50), bias, iterations, constant)


@pytest.mark.parametrize("edit", [ROUTE, detached, clamped])
def test_the_readable_routing_is_what_trains(tiny, monkeypatch, edit):
    """One edit shows only in the gradient, and the other only in votes that are stronger than a new network's."""
    monkeypatch.setattr(capsules, "route", edit)
    network = one_job(tiny()).trainee(torch.device("cpu")).network
    assert (type(network.body[0].layers[0]) is ProductRoutedConv) == (edit is ROUTE)
