"""Transparent and 16-bit pictures, as training, scoring and the explorer see them."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from srcaps_lib.errors import DataError
from srcaps_lib.images.tensors import to_pixels
from srcaps_lib.report.widgets.own_pictures import OwnPictures
from srcaps_lib.workbook.data.outputs import output_reader
from tests.data.sets import load, scene, scored, shrink
from tests.helpers import only, picture, save


def save_deep(path, values):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, np.round(values).astype(np.uint16))


def pixels_of(images):
    """LR and HR."""
    return [to_pixels(image).astype(int) for image in images.pair(only(images.entries))]


def in_the_explorer(path, white_level=None):
    received = []
    OwnPictures(lambda name, image: received.append(image), white_level).path.value = path
    return to_pixels(only(received))


@pytest.mark.parametrize("seed", range(4))
def test_hidden_pixels_count_nowhere(seed):
    random, colours = np.random.default_rng(seed), picture(seed=seed)
    alpha = random.choice(np.array([0, 90, 255], np.uint8), (48, 60, 1))
    noise = random.integers(256, size=colours.shape, dtype=np.uint8)
    path = save("own/a.png", np.dstack([colours, alpha]))
    save("noise/a.png", np.dstack([np.where(alpha, colours, noise), alpha]))
    assert load("own").fingerprint == load("noise").fingerprint and "transparent" in only(load("own").notes)
    expected = Image.alpha_composite(Image.new("RGBA", (60, 48), (240, 240, 240, 255)), Image.open(path))
    _, hr = pixels_of(load("noise"))
    assert np.abs(hr - np.asarray(expected)[..., :3]).max() <= 1
    assert np.array_equal(in_the_explorer("noise/a.png"), hr)


def test_a_result_without_the_transparency_is_refused_unless_it_shows_the_page():
    alpha = np.full((48, 60), 255, np.uint8)
    alpha[:24] = 0
    save("set/a.png", np.dstack([picture(), alpha]))
    images = load("set")
    save("tool/a.png", pixels_of(images)[1].astype(np.uint8))
    assert torch.equal(output_reader(Path("tool"), images)(only(images.entries)), images.pair(only(images.entries))[1])
    save("tool/a.png", picture())
    with pytest.raises(DataError, match="lacks the transparency"):
        output_reader(Path("tool"), images)(only(images.entries))


def test_an_opaque_picture_keeps_its_identity():
    save("plain/a.png", picture())
    save("alpha/a.png", np.dstack([picture(), np.full((48, 60), 255, np.uint8)]))
    assert load("alpha").fingerprint == load("plain").fingerprint and load("alpha").notes == ()
    for opaque in (4095, 65535):
        save_deep(f"{opaque}/a.tif", np.dstack([picture() / 255 * 4095, np.full((48, 60), opaque)]))
        assert load(opaque, white_level=4095).fingerprint == load("plain").fingerprint


def test_an_lr_file_must_be_as_transparent_as_its_hr_file():
    hr = np.dstack([scene(), np.full((96, 128), 255, np.uint8)])
    hr[:8, :8, 3] = 0
    save("set/HR/a.png", hr)
    save("set/LR/a.png", shrink(hr))
    assert (pixels_of(load("set"))[0][0, 0] > 215).all()
    save("set/LR/a.png", shrink(scene()))
    with pytest.raises(DataError, match="without its transparency"):
        load("set")


@pytest.mark.parametrize("seed", range(6))
def test_an_offset_or_dead_and_hot_pixels_cost_no_levels(seed):
    random, grey = np.random.default_rng(seed), scene(seed=seed)[..., 0].astype(float)
    offset, step = random.integers(17000, 50000), random.integers(1, 20)
    stored = offset + step * grey
    stored[random.integers(96, size=4), random.integers(128, size=4)] = 0, 65535, 65535, 0
    save_deep("set/HR/a.tif", stored)
    save_deep("set/LR/a.tif", offset + step * shrink(scene(seed=seed))[..., 0].astype(float))
    images, is_sound = load("set"), stored == offset + step * grey
    lr, hr = (pixels[..., 0] for pixels in pixels_of(images))
    slope, start = np.polyfit(grey[is_sound], hr[is_sound], 1)
    assert np.ptp(hr[is_sound]) > 200 and np.abs(start + slope * grey - hr)[is_sound].max() < 0.7
    assert np.abs(start + slope * shrink(scene(seed=seed))[..., 0] - lr).max() < 0.7
    assert "stretched" in only(images.notes) and np.array_equal(in_the_explorer("set/HR/a.tif")[..., 0], hr)


def test_a_saturated_spot_costs_no_levels():
    stored = 30000 + 3.5 * scene()[..., 0]
    stored[:4, :4], stored[50:52, 20:60] = 65535, 65535
    save_deep("set/a.tif", stored)
    assert len(np.unique(pixels_of(load("set"))[1])) > 150


def test_a_hot_pixel_does_not_hide_twelve_bits():
    stored = picture() / 255 * 4095
    stored[5, 7] = 65535
    save_deep("set/a.tif", stored)
    with pytest.raises(DataError, match="Set white_level to 4095,"):
        load("set")
    expected = picture()
    expected[5, 7] = 255
    assert np.array_equal(pixels_of(load("set", white_level=4095))[1], expected)


def test_a_few_bright_cells_are_not_hot_pixels():
    stored = np.random.default_rng(0).normal(2000, 100, (96, 128))
    stored[10:16, 10:16], stored[50:56, 70:76] = 60000, 30000
    save_deep("set/a.tif", stored)
    hr = pixels_of(load("set"))[1]
    assert (hr[12, 12, 0], hr[52, 72, 0]) == (233, 117) and load("set").notes == ()


def test_a_white_level_of_all_16_bits_stretches_nothing():
    save_deep("set/a.tif", 30000 + 5.0 * picture())
    images = load("set", white_level=65535)
    assert np.ptp(pixels_of(images)[1]) <= 5 and "16 grey levels or fewer remain" in only(images.notes)


def test_results_of_a_stretched_set_may_keep_its_values_or_be_stretched():
    save_deep("set/a.tif", 30000 + 5.0 * picture())
    images = scored("set")
    save("stretched/a.png", pixels_of(images)[1].astype(np.uint8))
    for folder in ("set", "stretched"):
        assert torch.equal(output_reader(Path(folder), images)(images.entries[0]), images.pair(images.entries[0])[1])
