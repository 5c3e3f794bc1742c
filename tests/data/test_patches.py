import os
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from srcaps_lib.images.tensors import to_pixels
from tests.data.sets import load
from tests.helpers import picture, save, write_pictures


def test_names_and_formats_do_not_change_the_patches():
    write_pictures("set", 3)
    shutil.copytree("set", "copy")
    Image.open("copy/0.png").save("copy/z.bmp")
    os.remove("copy/0.png")
    assert load("set").fingerprint == load("copy").fingerprint
    torch.testing.assert_close(*(load(name).patches(24, 5, 0).batch(3) for name in ("set", "copy")))


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_patches_are_aligned_turned_and_repeatable(scale):
    for seed in range(3):
        lr = picture(9 + seed, 14 - seed, seed)
        save(f"set/HR/{seed}.png", lr.repeat(scale, 0).repeat(scale, 1))
        save(f"set/LR_bicubic/X{scale}/{seed}x{scale}.png", lr)
    patches, seen = load("set", scale=scale).patches(6 * scale, 8, 5), set()
    windows = {
        np.rot90(window[:, ::flip], turn).tobytes(): (seed, flip, turn)
        for seed in range(3)
        for window in np.lib.stride_tricks.sliding_window_view(picture(9 + seed, 14 - seed, seed), (6, 6, 3)).reshape(
            -1, 6, 6, 3
        )
        for flip in (1, -1)
        for turn in range(4)
    }
    for step in range(25):
        lr, hr = patches.batch(step)
        assert torch.equal(lr.repeat_interleave(scale, 2).repeat_interleave(scale, 3), hr)
        seen |= {windows[to_pixels(patch).tobytes()] for patch in lr}
    assert len(seen) == 24
    assert not torch.equal(load("set", scale=scale).patches(6 * scale, 8, 6).batch(3)[1], patches.batch(3)[1])


def test_degradation_changes_only_the_lr_pixels_and_follows_from_seed_and_step():
    write_pictures("set", 3)
    images, text = load("set"), "blur=0.2..1.5+noise=1..5+jpeg=30..95"
    clean, degraded = (images.patches(32, 8, 1, degradation) for degradation in (None, text))
    for step in (7, 0, 3):
        (lr, hr), (clean_lr, clean_hr) = degraded.batch(step), clean.batch(step)
        assert torch.equal(hr, clean_hr) and lr.stride() == clean_lr.stride()
        assert (lr != clean_lr).flatten(1).any(1).all()
        assert torch.equal(images.patches(32, 8, 1, text).batch(step)[0], lr)
    assert torch.equal(load("set").pair(images.entries[0])[0], images.pair(images.entries[0])[0])


def test_a_share_of_patches_stays_clean_and_the_rest_are_paired():
    write_pictures("set", 3)
    arms = (None, "noise=9", "noise=9+clean=0.25")
    clean, noisy, mixed = (load("set").patches(32, 400, 1, text).batch(0)[0] * 255 for text in arms)
    is_clean = (mixed == clean).flatten(1).all(1)
    assert is_clean.float().mean() == pytest.approx(0.25, abs=0.06)
    assert torch.equal(mixed[~is_clean], noisy[~is_clean])
    assert (noisy - clean).std(0).mean() == pytest.approx(9, abs=0.2)
