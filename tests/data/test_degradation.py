import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from srcaps_lib.errors import SettingsError
from srcaps_lib.images import bicubic
from srcaps_lib.metrics import score
from srcaps_lib.workbook.data.degradation import canonical_degradation, degrade, parse_degradation
from tests.data.sets import scored, splits
from tests.helpers import picture, save, write_pictures


@pytest.mark.parametrize(
    ("typed", "canonical"),
    [
        ("clean=0.20 + JPEG=30..95+noise=5.0..5+blur=0.2..1.50", "blur=0.2..1.5+noise=5+jpeg=30..95+clean=0.2"),
        ("blur=0+noise=0..8+clean=0", "noise=0..8"),
        *((typed, "none") for typed in (None, "", "None", "noise=0", "jpeg=50+clean=1", "blur=0+clean=0.5")),
    ],
)
def test_one_spelling_for_each_meaning(typed, canonical):
    assert canonical_degradation(typed) == canonical_degradation(canonical) == canonical


@pytest.mark.parametrize(
    ("typed", "text"),
    [
        *((typed, "cannot be read") for typed in ("jpeg", "jpeg=30-95", "noise=-1", "noise=nan", "blur=1,noise=2")),
        ("jpg=50", "closest is 'jpeg'"),
        ("jpeg=0", "from 1 to 100"),
        ("blur=2..1", "lower value first"),
        ("jpeg=0.5..75", "from 1 to 100"),
        ("jpeg=7.5", "whole numbers"),
        ("noise=1+noise=2", "once"),
        ("noise=1+clean=0..1", "not a range"),
        ("clean=0.5", "needs blur"),
    ],
)
def test_what_cannot_be_meant_is_refused(typed, text):
    with pytest.raises(SettingsError, match=text):
        canonical_degradation(typed)


def degraded(pixels, text, seed=0):
    return degrade(pixels, parse_degradation(text), np.random.default_rng(seed)).astype(float)


def as_jpeg(pixels, quality):
    return np.asarray(Image.open(save("a.jpg", pixels, quality=quality)))


def test_each_part_agrees_with_another_library():
    pixels = picture(96, 96)
    blurred = ndimage.gaussian_filter(pixels.astype(float), 1.2, mode="mirror", axes=(0, 1))
    assert np.abs(degraded(pixels, "blur=1.2") - blurred).max() < 0.6
    assert (degraded(pixels, "noise=7") - pixels).std() == pytest.approx(7, abs=0.15)
    assert np.abs(degraded(pixels, "jpeg=40") - as_jpeg(pixels, 40)).mean() < 0.3


def test_a_range_of_qualities_includes_both_ends():
    files = {quality: as_jpeg(picture(), quality) for quality in range(19, 24)}
    outputs = (degraded(picture(), "jpeg=20..22", seed) for seed in range(30))
    assert {min(files, key=lambda quality: np.abs(files[quality] - out).sum()) for out in outputs} == {20, 21, 22}


def test_a_test_picture_is_degraded_alike_whatever_its_name_and_company():
    write_pictures("set", 3)
    save("other/renamed.bmp", picture(seed=2))
    clean, first, second = scored("set"), *(scored(name, degradation="noise=3..9") for name in ("set", "other"))
    torch.testing.assert_close(first.pair(first.entries[2]), second.pair(second.entries[0]), rtol=0, atol=0)
    noises = [
        first.pair(entry)[0] - clean.pair(plain)[0] for entry, plain in zip(first.entries, clean.entries, strict=True)
    ]
    assert len({round(noise.std().item(), 4) for noise in noises}) == 3
    assert first.entries[2].content == second.entries[0].content != clean.entries[2].content
    assert first.fingerprint != scored("set", degradation="noise=3..8").fingerprint
    assert str(first) == "set (3 images, LR made by bicubic, then degraded by noise=3..9)"


@pytest.mark.parametrize("holdout", [0, 1])
def test_validation_and_tests_follow_training_unless_set_apart(small_data, holdout):
    clean = splits(holdout=holdout)
    for typed, expected in {None: "jpeg=50", "none": "none", "noise=4": "noise=4"}.items():
        data = splits(holdout=holdout, degradation="jpeg=50", test_degradation=typed)
        assert (data.validation.degradation, data.tests[0].degradation) == (expected, expected)
        assert data.train.fingerprint == clean.train.fingerprint
        assert data.validation.signatures == clean.validation.signatures
        assert (data.tests[0].fingerprint == clean.tests[0].fingerprint) == (expected == "none")


def test_bicubic_on_set5_as_jpeg_files(real_data):
    images = scored(real_data / "Set5", degradation="jpeg=75")
    scores = [score(bicubic(lr, 4), hr, 4, "y", ["psnr"])["psnr"] for lr, hr in map(images.pair, images.entries)]
    assert np.mean(scores) == pytest.approx(27.48, abs=0.01)
