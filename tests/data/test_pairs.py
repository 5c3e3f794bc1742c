import io
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from scipy import ndimage

from srcaps_lib.errors import DataError
from srcaps_lib.workbook.data.outputs import output_reader
from tests.data.sets import load, scene, scored, shrink
from tests.helpers import picture, save, tensor


def load_pair(hr, lr):
    save("set/HR/a.png", hr)
    save("set/LR/a.png", lr)
    return load("set")


def spoil(lr, random):
    """Blur, another exposure, noise and JPEG, as a real camera's picture has."""
    pixels = ndimage.gaussian_filter(lr.astype(float), random.uniform(0, 1.5), axes=(0, 1)) * random.uniform(0.7, 1.1)
    pixels, file = pixels + random.normal(0, random.uniform(0, 10), lr.shape), io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=int(random.integers(40, 95)))
    return np.asarray(Image.open(file))


@pytest.mark.parametrize("seed", range(8))
def test_an_lr_file_must_show_its_hr_file(seed):
    random, hr = np.random.default_rng(seed), scene(192, 192, seed)
    lr = spoil(shrink(hr), random)
    assert load_pair(hr, lr).notes == ()
    with pytest.raises(DataError, match=r"LR/a.png should show .*HR/a.png, but shows another picture"):
        load_pair(hr, shrink(scene(192, 192, seed + 100)))
    turned = [np.rot90(side, turn) for side in (lr, lr[::-1]) for turn in range(4)][1 + seed % 7]
    with pytest.raises(DataError, match="flipped or turned"):
        load_pair(hr, turned)
    with pytest.raises(DataError, match="red and blue swapped"):
        load_pair(hr, lr[..., ::-1])


def test_results_with_red_and_blue_swapped_are_refused():
    save("set/a.png", scene())
    save("results/a.png", scene()[..., ::-1])
    images = scored("set")
    with pytest.raises(DataError, match=r"results/a\.png has red and blue swapped"):
        output_reader(Path("results"), images)(images.entries[0])


@pytest.mark.parametrize(("down", "right"), [(0, 2), (4, 0), (6, 8)])
def test_a_shift_is_noted_with_its_size(down, right):
    wide = scene(220, 220)
    (note,) = load_pair(wide[:192, :192], shrink(wide[down:, right:][:192, :192])).notes
    assert float(note.split("by about ")[1].split()[0]) == pytest.approx(np.hypot(down, right) / 4, abs=0.15)
    assert "a.png" in note and load("set").notes == (note,)


def test_a_noisy_partner_of_a_plain_picture_is_accepted():
    lr = np.random.default_rng(0).normal(120, 25, (32, 32, 3)).clip(0, 255).astype(np.uint8)
    assert load_pair(np.full((128, 128, 3), 120, np.uint8), lr).notes == ()


def save_deep(path, pixels, white):
    Path(path).parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, (pixels / 255 * white).round().astype(np.uint16))


@pytest.mark.parametrize("white", [255, 1023, 4095, 16383])
def test_files_that_fill_few_of_their_16_bits_need_a_white_level(white):
    save("plain/a.png", picture())
    save_deep("deep/a.tif", picture(), white)
    save_deep("full/a.tif", picture(), 65535)
    with pytest.raises(DataError, match=f"Set white_level to {white},"):
        load("full", "deep")
    same = [load("deep", white_level=white), load("full"), load("plain", white_level=white)]
    assert {images.fingerprint for images in same} == {load("plain").fingerprint}
    assert load("deep", white_level=65535).fingerprint != load("plain").fingerprint
    with pytest.raises(DataError, match=f"above the white_level of {white}. Try 65535"):
        load("full", white_level=white)


def test_one_dark_picture_among_bright_ones_is_stretched_and_named():
    save_deep("set/day.tif", picture(), 65535)
    save_deep("set/night.tif", picture(seed=1), 3000)
    images = load("set")
    assert [note.rpartition(": ")[2] for note in images.notes if "stretched" in note] == ["night.tif."]
    assert all(len(images.pair(entry)[1].unique()) > 150 for entry in images.entries)


@pytest.mark.parametrize("white", [4095, 65535])
def test_results_may_keep_the_sets_range_or_fill_16_bits(white):
    save_deep("set/a.tif", picture(), 4095)
    save_deep("results/a.tif", picture(seed=1), white)
    images = scored("set", white_level=4095)
    assert torch.equal(output_reader(Path("results"), images)(images.entries[0]), tensor(picture(seed=1)))
