import shutil
from itertools import product
from pathlib import Path

import pytest
import torch
from PIL import Image

from srcaps_lib import enlarge, evaluate
from srcaps_lib.images import bicubic, downscale, read_image, write_image
from srcaps_lib.images.tensors import to_pixels
from srcaps_lib.upscale import load_model, upscale
from srcaps_lib.workbook.data.sources import built_in_photo
from srcaps_lib.workbook.paths import SHIPPED_MODELS

EACH = pytest.mark.parametrize("name", SHIPPED_MODELS)


def gain_over_bicubic(sr, lr, hr):
    return 10 * ((bicubic(lr, 4) - hr).square().mean() / (sr - hr).square().mean()).log10()


@EACH
def test_it_is_small_and_beats_bicubic(name):
    assert (SHIPPED_MODELS[name] / "weights.safetensors").stat().st_size < 4_000_000
    hr = read_image(built_in_photo("camera.png"))
    assert gain_over_bicubic(upscale(load_model(name), lr := downscale(hr, 4)), lr, hr) > 1


@EACH
def test_saturated_flat_colours_stay_within_three_levels_up_to_the_border(name):
    colours = torch.tensor(list(product((0, 128, 255), repeat=3)))
    flat = (colours / 255)[:, :, None, None].expand(-1, -1, 24, 24)
    with torch.no_grad():
        levels = (load_model(name)(flat).clamp(0, 1) * 255).round()
    assert (levels - colours[:, :, None, None]).abs().max() <= 3


def test_the_default_improves_an_ordinary_jpeg_file():
    hr = read_image(built_in_photo("astronaut.png"))
    Image.fromarray(to_pixels(downscale(hr, 4))).save("small.jpg", quality=50)
    (output,) = enlarge(source="small.jpg").summary.output
    assert gain_over_bicubic(read_image(output), read_image("small.jpg"), hr) > 0.5


def test_a_folder_named_like_a_shipped_model_is_reached_by_its_path(small_data):
    for path in Path("test").iterdir():
        write_image(Path("photo", path.name), read_image(path) * 0.5)
    scored = {"test_data": "test", "metrics": "psnr", "protocols": "y"}
    theirs, ours = (evaluate(methods=name, **scored).scores.value.mean() for name in ("./photo", "photo"))
    shutil.rmtree("photo")
    assert theirs < 20 and ours == evaluate(methods="Photo", **scored).scores.value.mean() != theirs
