import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image, ImageCms

from srcaps_lib import upscale as upscale_module
from srcaps_lib.base.errors import DataError
from srcaps_lib.config import load_settings
from srcaps_lib.data.splits import load_tests
from srcaps_lib.experiments.evaluation import compare_methods
from srcaps_lib.images import Photo, read_photo
from srcaps_lib.models import MODELS, VARIANTS
from srcaps_lib.models.layers import Bicubic
from srcaps_lib.upscale import SHIPPED_RUN, ApproximateTilingWarning, load_model, photos, upscale
from srcaps_lib.upscale.scoring import network_method
from srcaps_lib.upscale.to_onnx import export_onnx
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


def test_tiles_follow_the_memory_budget():
    model, shares = tiny_model(), []
    upscale(model, tensor(picture(120, 150)), memory=2e7, on_progress=shares.append)
    assert len(shares) > 4 and shares == sorted(shares) and shares[-1] == 1


def test_rcan_is_never_tiled_silently(small_data, monkeypatch):
    monkeypatch.setattr(upscale_module, "_MOST_MEMORY", 1000)
    monkeypatch.setattr(upscale_module, "_ALWAYS_WHOLE", 0)
    model, path = tiny_model("rcan"), save("big/a.png", picture(280, 280))
    (images,) = load_tests(["big"], 4, Path("cache"))
    with warnings.catch_warnings(action="error", category=ApproximateTilingWarning):
        scored = network_method(model)(images, images.entries[0])
    lr = images.pair(images.entries[0])[0]
    torch.testing.assert_close(scored, model(lr[None])[0].clamp(0, 1))
    with pytest.warns(ApproximateTilingWarning):
        upscale(model, lr)
    assert "approximate" in photos.enlarge_files(model, [path], load_settings())[0].note


def test_the_ensemble_is_the_mean_of_eight_turns():
    model, image = tiny_model(shake=0.03, start="interpolating", variant="coordconv"), tensor(picture(9, 14))[None]
    turned = [
        model(image.flip(flip).rot90(k, (2, 3))).rot90(-k, (2, 3)).flip(flip) for flip in ([], [3]) for k in range(4)
    ]
    torch.testing.assert_close(upscale(model, image[0], ensemble=True), torch.cat(turned).mean(0).clamp(0, 1))


def test_an_output_over_the_limit_is_refused_at_once():
    with pytest.raises(DataError, match="output limit"):
        upscale(Bicubic(4), torch.zeros(1).expand(3, 9000, 9000))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_photos_keep_their_channels_depth_and_profile(channels, dtype):
    colour = (np.array([0.2, 0.4, 0.6, 0.83]) * np.iinfo(dtype).max).astype(dtype)[-channels:]
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    content, suffix = photos.encode_photo(Photo(np.tile(colour, (5, 7, 1)), profile))
    Path(f"in{suffix}").write_bytes(content)
    (result,) = photos.enlarge_files(Bicubic(3), [Path(f"in{suffix}")], load_settings())
    output = read_photo(result.output)
    np.testing.assert_array_equal(output.pixels, np.tile(colour, (15, 21, 1)), strict=True)
    assert output.colour_profile == profile


def test_nothing_is_overwritten_and_a_bad_file_stops_nothing():
    names = ("a.png", "a.bmp", "a_png.png", "b.png", "b_x2.png")
    inputs = {save(f"in/{name}", picture(8, 8, seed)): None for seed, name in enumerate(names)}
    inputs = {path: path.read_bytes() for path in inputs}
    Path("in/aa.png").write_text("not an image")
    settings = load_settings(source="in", destination="in")
    sources = photos.find_sources(settings)
    results = photos.enlarge_files(Bicubic(2), sources, settings)
    outputs = {result.output for result in results if result.output}
    assert len(outputs) == len(names) and not outputs & set(sources)
    assert inputs == {path: path.read_bytes() for path in inputs}
    assert {result.output for result in photos.enlarge_files(Bicubic(2), sources, settings)} == {*outputs, None}
    with pytest.raises(DataError, match=r"(?s)1 of 6.*aa\.png"):
        photos.raise_for_failures(results)


def test_an_unsavable_name_and_unread_pages_are_reported():
    long = save("a" * 249 + ".png", picture(8, 8))
    pages = save("b.tif", picture(8, 8), save_all=True, append_images=[Image.fromarray(picture(8, 8, 1))])
    unsaved, paged = photos.enlarge_files(Bicubic(2), [long, pages], load_settings())
    assert unsaved.output is None and "too long" in unsaved.note
    assert paged.output.exists() and "first page" in paged.note


@pytest.mark.parametrize(
    ("name", "variant"),
    [("srcaps", "none"), ("srcaps", "uniform_routing+partial_conv+coordconv+edge_input"), ("srcnn", "none")],
)
def test_onnx_has_free_height_and_width(name, variant):
    model = tiny_model(name, shake=0.03, variant=variant).eval()
    path = export_onnx(model, Path("model.onnx"))
    assert b"srcaps_lib/" not in path.read_bytes()
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for size in ((9, 14), (31, 6)):
        image = torch.rand(1, 3, *size)
        np.testing.assert_allclose(session.run(["sr"], {"lr": image.numpy()})[0], model(image).detach(), atol=1e-4)


def test_the_shipped_model_is_small_and_beats_bicubic():
    assert (SHIPPED_RUN / "weights.safetensors").stat().st_size < 4_000_000 and load_model().scale == 4
    assert compare_methods(load_settings(protocols="y")).effects.difference.iloc[0] > 1
