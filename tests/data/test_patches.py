import os
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image

from srcaps_lib.data.patches import Patches
from tests.data.sets import load
from tests.helpers import picture, save, write_pictures

CPU = torch.device("cpu")


def test_names_and_formats_do_not_change_the_patches():
    write_pictures("set", 3)
    shutil.copytree("set", "copy")
    Image.open("copy/0.png").save("copy/z.bmp")
    os.remove("copy/0.png")
    assert load("set").fingerprint == load("copy").fingerprint
    torch.testing.assert_close(*(Patches(load(name), 24, 5, 0, CPU).batch(3) for name in ("set", "copy")))


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_patches_are_aligned_turned_and_repeatable(scale):
    for seed in range(3):
        lr = picture(9 + seed, 14 - seed, seed)
        save(f"set/HR/{seed}.png", lr.repeat(scale, 0).repeat(scale, 1))
        save(f"set/LR_bicubic/X{scale}/{seed}x{scale}.png", lr)
    patches, seen = Patches(load("set", scale=scale), 6 * scale, 8, 5, CPU), set()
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
        seen |= {windows[patch.permute(1, 2, 0).numpy().tobytes()] for patch in lr}
    assert len(seen) == 24
    assert torch.equal(torch.cat([patches.batch(3, part, 2)[1] for part in (0, 1)]), patches.batch(3)[1])
    assert not torch.equal(Patches(load("set", scale=scale), 6 * scale, 8, 6, CPU).batch(3)[1], patches.batch(3)[1])


@pytest.mark.parametrize(("share", "moves"), [(1.0, True), (0.25, False)])
def test_a_run_claims_only_its_share_of_a_gpu(monkeypatch, share, moves):
    write_pictures("set", 2)
    images, move = load("set"), Mock()
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (6 * images.pixels.size, 10**12))
    monkeypatch.setattr(torch.Tensor, "to", move)
    Patches(images, 24, 2, 0, torch.device("cuda"), gpu_share=share)
    assert move.called == moves


def test_degradation_changes_only_the_lr_pixels_and_follows_from_seed_and_step():
    write_pictures("set", 3)
    images, text = load("set"), "blur=0.2..1.5+noise=1..5+jpeg=30..95"
    clean, degraded = (Patches(images, 32, 8, 1, CPU, degradation) for degradation in (None, text))
    for step in (7, 0, 3):
        (lr, hr), (clean_lr, clean_hr) = degraded.batch(step), clean.batch(step)
        assert torch.equal(hr, clean_hr) and lr.stride() == clean_lr.stride()
        assert (lr != clean_lr).flatten(1).any(1).all()
        for parts in (1, 2, 8):
            again = Patches(images, 32, 8, 1, CPU, text)
            assert torch.equal(torch.cat([again.batch(step, part, parts)[0] for part in range(parts)]), lr)
    assert torch.equal(load("set").pair(images.entries[0])[0], images.pair(images.entries[0])[0])


def test_a_share_of_patches_stays_clean_and_the_rest_are_paired():
    write_pictures("set", 3)
    arms = (None, "noise=9", "noise=9+clean=0.25")
    clean, noisy, mixed = (Patches(load("set"), 32, 400, 1, CPU, text).batch(0)[0].float() for text in arms)
    is_clean = (mixed == clean).flatten(1).all(1)
    assert is_clean.float().mean() == pytest.approx(0.25, abs=0.06)
    assert torch.equal(mixed[~is_clean], noisy[~is_clean])
    assert (noisy - clean).std(0).mean() == pytest.approx(9, abs=0.2)
