import numpy as np
import pytest
from PIL import Image

from srcaps_lib.errors import DataError
from srcaps_lib.images import bicubic
from srcaps_lib.metrics import score
from srcaps_lib.workbook.data.duplicate_images import shared_pictures, signature
from tests.data.sets import load, scored, splits
from tests.helpers import picture, save


def test_small_images_are_left_out_with_a_count(small_data):
    save("train/small.png", picture(23, 200))
    save("train/speck.png", picture(1, 1))
    data = splits()
    assert len(data.train) == 4 and "2 of 6" in data.notes[0]
    with pytest.raises(DataError, match="128 px patch"):
        splits(patch_size=128)


@pytest.mark.parametrize(
    "disguise",
    [
        lambda image: image.save("test/other.bmp"),
        lambda image: image.save("test/other.jpg", quality=60),
        lambda image: image.resize((150, 120)).save("test/other.png"),
        lambda image: image.rotate(90, expand=True).save("test/other.png"),
        lambda image: image.convert("L").save("test/other.png"),
        lambda image: image.crop((0, 0, 240, 192)).save("test/other.png"),
    ],
)
def test_a_shared_picture_is_refused(small_data, disguise):
    disguise(Image.open(save("train/secret.png", picture(203, 251, seed=77))))
    with pytest.raises(DataError, match=r"share a picture: train/secret.png = test/other"):
        splits()
    assert len(splits(exclude=["secret.png"]).train) == 4


def test_plain_pictures_are_not_mistaken_for_each_other(small_data):
    ramp = np.broadcast_to(np.arange(120, dtype=np.uint8)[:, None, None], (120, 120, 3))
    for folder, level in (("train", 10), ("test", 90)):
        save(f"{folder}/flat.png", np.full((120, 120, 3), level, np.uint8))
        save(f"{folder}/ramp.png", ramp + level)
    assert load("train").shared_with(load("test")) == []


def test_the_real_sets_share_one_picture(real_data):
    train = load(real_data / "T91", real_data / "BSDS200")
    assert len(train) == 291
    assert train.shared_with(load(*(real_data / name for name in ("Set5", "Set14", "Urban12")), "builtin_test")) == [
        "T91+BSDS200/302003.jpg = Set5+Set14+Urban12+builtin_test/img_005_SRF_4_HR.png"
    ]


def test_built_in_sets_are_separate_and_large_enough():
    sets = [load(f"builtin_{part}") for part in ("train", "validation", "test")]
    assert all(min(e.lr_height, e.lr_width) * 4 >= 161 for images in sets for e in images.entries)
    assert sets[0].shared_with(sets[1]) == sets[0].shared_with(sets[2]) == sets[1].shared_with(sets[2]) == []


def test_holdout(small_data):
    data = splits(holdout=1)
    assert (len(data.train), len(data.validation), data.train.shared_with(data.validation)) == (3, 1, [])


def test_a_logo_is_not_a_shared_picture_but_a_trimmed_copy_is():
    random = np.random.default_rng(0)
    for seed in range(15):
        height, width = random.integers(200, 300, 2)
        one, other = picture(height, width, seed), picture(height, width, seed + 100)
        one[:100, :120] = other[:100, :120] = picture(100, 120, 999)
        trimmed = one[: random.integers(96, height), : random.integers(96, width)]
        stored = {key: value for key, value in signature(one).items() if key in ("pixels", "corner", "signs")}
        assert shared_pictures([signature(other)], [signature(one)]) == []
        assert shared_pictures([signature(one), stored], [signature(trimmed)]) == [(0, 0), (1, 0)]


@pytest.mark.parametrize("colour", [0, 255, (10, 200, 90)])
def test_flat_pictures_are_named_and_not_scored(small_data, colour):
    before, flat = splits(), np.full((48, 60, 3), colour, np.uint8)
    for folder in ("train", "validation", "test"):
        save(f"{folder}/blank.png", flat)
    data = splits()
    assert (data.tests[0].fingerprint, len(data.validation), len(data.train)) == (before.tests[0].fingerprint, 1, 5)
    assert [note.split(":")[0] for note in data.notes if "blank.png" in note] == ["validation", "test"]
    save("blank/a.png", flat)
    with pytest.raises(DataError, match="only flat pictures"):
        scored("blank")


def test_a_picture_is_left_out_just_when_its_psnr_is_infinite():
    ramp = np.broadcast_to(np.arange(100, dtype=np.uint8)[:, None, None] // 50, (100, 100, 3))
    dotted, cornered = np.zeros((2, 100, 100, 3), np.uint8)
    dotted[80, 50], cornered[0, 0] = 200, 3
    for name, pixels in {"step": ramp, "dotted": dotted, "cornered": cornered}.items():
        save(f"set/{name}.png", pixels)
    images = load("set")
    pairs = {entry.name: images.pair(entry) for entry in images.entries}
    finite = [name for name, (lr, hr) in pairs.items() if score(bicubic(lr, 4), hr, 4, "y", ["psnr"])["psnr"] < np.inf]
    assert [entry.name for entry in scored("set").entries] == finite
    assert "dotted.png" in finite and "cornered.png" not in finite
