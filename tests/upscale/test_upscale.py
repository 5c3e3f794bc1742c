import warnings
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch

from srcaps_lib.errors import DataError, SettingsError
from srcaps_lib.images.resizing import resize
from srcaps_lib.models import MODELS, VARIANTS, build_model
from srcaps_lib.models.layers import Bicubic
from srcaps_lib.upscale import ApproximateTilingWarning, enlarging, load_model, photos, upscale
from srcaps_lib.upscale.scoring import network_method
from srcaps_lib.upscale.to_onnx import to_onnx
from srcaps_lib.workbook.speed import shortcuts
from srcaps_lib.workbook.speed.shortcuts import for_inference
from tests.helpers import picture, save, tensor, tiny_model

FINITE = [
    *((name, "none") for name in MODELS if name != "rcan"),
    *(("srcaps", variant) for variant in VARIANTS),
    ("srcnn", "coordconv+edge_input+region_input+partial_conv"),
    ("edsr", "coordconv+interpolation_skip+partial_conv"),
]


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize(("name", "variant"), FINITE)
def test_tiled_equals_whole(name, variant, scale):
    model, image = tiny_model(name, scale, 0.03, variant=variant, start="interpolating"), tensor(picture(57, 85))
    tiled = upscale(model, image, tile=23)
    assert tiled.shape == (3, 57 * scale, 85 * scale)
    torch.testing.assert_close(tiled, model(image[None])[0].clamp(0, 1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "rcan"])
def test_reach_covers_the_receptive_field(name):
    model, image = tiny_model(name, 2, 0.1).double(), torch.rand(1, 3, 41, 41).double().requires_grad_()
    seen = torch.autograd.grad(model(image)[..., 40:42, 40:42].sum(), image)[0].abs().sum((0, 1, 2)).nonzero()
    assert 20 - model.reach <= seen.min() and seen.max() <= 20 + model.reach


@pytest.mark.parametrize(("name", "variant"), [*FINITE, ("rcan", "none"), ("srcaps", "uniform_routing+partial_conv")])
@torch.no_grad()
def test_fusing_keeps_the_function_and_leaves_the_network_alone(name, variant):
    random = np.random.default_rng(0)
    for scale in (2, 3, 4):
        options = {"residual_scale": 0.7, "capsules": scale - 1} if name == "srcaps" else {}
        model = tiny_model(name, scale, 0.1, variant=variant, **options).double()
        fast = for_inference(model)
        assert fast is not model
        for size in [(1, 1), (2, 7), *random.integers(1, 15, (3, 2))]:
            image = torch.rand(2, 3, *size).double()
            torch.testing.assert_close(fast(image), model(image), atol=1e-6, rtol=1e-6)


def test_a_large_image_gets_the_shipped_models_own_result():
    model, image = load_model(), tensor(picture(120, 140))
    with torch.no_grad():
        exact = model(image[None])[0].clamp(0, 1)
    torch.testing.assert_close(upscale(model, image), exact, atol=2e-5, rtol=0)
    assert (upscale(model, image, precision="auto") - exact).abs().mean() < 0.25 / 255


def test_tiles_follow_the_memory_budget():
    model, shares = tiny_model(), []
    upscale(model, tensor(picture(120, 150)), memory=2e7, on_progress=shares.append)
    assert len(shares) > 4 and shares == sorted(shares) and shares[-1] == 1


def test_rcan_is_never_tiled_silently(monkeypatch):
    monkeypatch.setattr(enlarging, "_MOST_MEMORY", 1000)
    monkeypatch.setattr(enlarging, "_SMALL_SIDE", 0)
    model, lr = tiny_model("rcan"), tensor(picture(70, 70))
    with warnings.catch_warnings(action="error", category=ApproximateTilingWarning):
        scored = network_method(model)(SimpleNamespace(pair=lambda entry: (lr, None)), SimpleNamespace(name="a"))
    torch.testing.assert_close(scored, model(lr[None])[0].clamp(0, 1))
    with pytest.warns(ApproximateTilingWarning):
        upscale(model, lr)
    assert "approximate" in photos.enlarge_files(model, save("a.png", picture(70, 70)), "out")[0].note


def test_the_ensemble_is_the_mean_of_eight_turns():
    model, image = tiny_model(shake=0.03, start="interpolating", variant="coordconv"), tensor(picture(9, 14))[None]
    turned = [
        model(image.flip(flip).rot90(k, (2, 3))).rot90(-k, (2, 3)).flip(flip) for flip in ([], [3]) for k in range(4)
    ]
    torch.testing.assert_close(upscale(model, image[0], ensemble=True), torch.cat(turned).mean(0).clamp(0, 1))


def test_an_output_over_the_limit_is_refused_at_once():
    with pytest.raises(DataError, match="output limit"):
        upscale(Bicubic(4), torch.zeros(1).expand(3, 9000, 9000))


@pytest.mark.parametrize(
    ("name", "variant"),
    [("srcaps", "none"), ("srcaps", "uniform_routing+partial_conv+coordconv+edge_input"), ("srcnn", "none")],
)
def test_onnx_has_free_height_and_width(name, variant):
    model = tiny_model(name, shake=0.03, variant=variant).eval()
    content = to_onnx(model)
    assert b"srcaps_lib/" not in content
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    for size in ((9, 14), (31, 6)):
        image = torch.rand(1, 3, *size)
        np.testing.assert_allclose(session.run(["sr"], {"lr": image.numpy()})[0], model(image).detach(), atol=1e-4)


@pytest.mark.parametrize("factor", [1, 2, 3])
def test_a_smaller_factor_shrinks_the_result_without_seams(factor):
    model, image = tiny_model(shake=0.03, start="interpolating"), tensor(picture(47, 61))
    expected = resize(model(image[None])[0], 47 * factor, 61 * factor).clamp(0, 1)
    torch.testing.assert_close(upscale(model, image, tile=17, factor=factor), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("factor", [0, 2.5, 8])
def test_other_factors_are_refused(factor):
    with pytest.raises(SettingsError, match="from 1 to this model's scale of 4"):
        upscale(Bicubic(4), torch.rand(3, 4, 4), factor=factor)


def test_auto_precision_is_fast_only_where_rounding_does_no_harm(monkeypatch):
    monkeypatch.setattr(enlarging, "best_precision", lambda device: "bf16")
    model, image = tiny_model("edsr", 2, 0.01, start="interpolating"), tensor(picture(130, 130))
    assert torch.equal(upscale(model, image, precision="auto"), upscale(model, image, precision="bf16"))
    assert not torch.equal(upscale(model, image, precision="auto"), upscale(model, image))
    model.head.bias.data[3:] += 500  # bf16 has no digits left for the picture in these features.
    assert torch.equal(upscale(model, image, precision="auto"), upscale(model, image))


def test_a_set_of_pictures_shares_one_faster_copy_and_the_next_set_sees_new_weights(monkeypatch):
    made, network = [], build_model("srcaps", features=8, blocks=1, layers=1, capsules=2).eval()
    monkeypatch.setattr(enlarging, "for_inference", lambda model: made.append(model) or shortcuts.for_inference(model))
    lr = torch.rand(3, 70, 70)
    images, entry = SimpleNamespace(pair=lambda entry: (lr, None)), SimpleNamespace(name="picture")
    for sets in (1, 2):
        method = network_method(network)
        for _ in range(3):
            torch.testing.assert_close(method(images, entry), network(lr[None])[0].clamp(0, 1), atol=1e-4, rtol=0)
        assert len(made) == sets
        network.tail.upnet.to_rgb.bias.data += 0.2
