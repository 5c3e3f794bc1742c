import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from srcaps_lib.base.errors import DataError
from srcaps_lib.data import cache
from srcaps_lib.data.patches import Patches
from srcaps_lib.experiments.study import load_data
from tests.helpers import picture, save, tensor, write_pictures

CPU = torch.device("cpu")
LAYOUTS = {
    "DIV2K": ("set/DIV2K_train_HR/{}.png", "set/DIV2K_train_LR_bicubic/X4/{}x4.png"),
    "EDSR": ("set/HR/{}.png", "set/LR_bicubic/X4/{}x4.png"),
    "HR and LR": ("set/HR/{}.png", "set/LR/{}.png"),
    "LR named by scale": ("set/HR/{}.png", "set/LR_x4/{}.png"),
    "GT and LQ": ("set/GT/{}.png", "set/LQ/{}.png"),
    "One folder": ("set/{}_HR.png", "set/{}_LR.png"),
    "Unpacked by Windows": (
        "set/DIV2K_train_HR/DIV2K_train_HR/{}.png",
        "set/DIV2K_train_LR_bicubic_X4/DIV2K_train_LR_bicubic/X4/{}x4.png",
    ),
    "BasicSR": ("set/GTmod12/{}.png", "set/LRbicx4/{}.PNG"),
    "SelfExSR": ("set/image_SRF_4/{}_SRF_4_HR.png", "set/image_SRF_4/{}_SRF_4_LR.png"),
}


def load(*sources, scale=4):
    return cache.load_images(list(map(str, sources)), scale, Path("outputs/cache").resolve())


@pytest.mark.parametrize("name_hr_folder", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_pair_by_name(layout, name_hr_folder):
    names = ["a", "a1", "ax", "box4", "é b"]  # With x4 added, these sort in another order.
    for seed, name in enumerate(names):
        hr = save(LAYOUTS[layout][0].format(name), picture(48, 60, seed))
        save(LAYOUTS[layout][1].format(name), picture(12, 15, seed))
    for stray in ("._a.png", ".DS_Store", "Thumbs.db", "desktop.ini", ".ipynb_checkpoints/a-checkpoint.png"):
        (hr.parent / stray).parent.mkdir(exist_ok=True)
        (hr.parent / stray).write_text("stray")
    images = load(hr.parent if name_hr_folder else "set")
    assert len(images) == len(names)
    for entry in images.entries:
        seed = names.index(entry.name.removesuffix(".png").removesuffix("_HR").removesuffix("_SRF_4"))
        torch.testing.assert_close(images.pair(entry), (tensor(picture(12, 15, seed)), tensor(picture(48, 60, seed))))


def test_a_set_says_where_its_lr_comes_from():
    save("set/HR/a.png", picture(48, 60))
    save("set/LR_bicubic/X2/ax2.png", picture(24, 30))
    assert str(load("set")) == "set (1 image, LR made by bicubic)"
    save("set/LR/a.png", picture(12, 15))
    Path("link").symlink_to("set")
    assert str(load("link")) == "link (1 image, 1 with their own LR files)"


def test_images_beside_an_hr_folder_are_ambiguous():
    save("set/a.png", picture())
    save("set/gt/z.png", picture())
    with pytest.raises(DataError, match=r"holds images.*gt"):
        load("set")


def test_hr_is_cropped_to_its_lr():
    save("set/HR/a.png", picture(101, 103))
    save("set/LR_bicubic/X4/ax4.png", picture(25, 25))
    images = load("set")
    assert torch.equal(images.pair(images.entries[0])[1], tensor(picture(101, 103)[:100, :100]))


def test_every_problem_is_listed_at_once(tiny):
    for name in ("wrong", "lonely", "cut"):
        save(f"set/HR/{name}.png", picture(101, 103))
    for name, side in (("wrong", 26), ("cut", 25), ("orphan", 25)):
        save(f"set/LR_bicubic/X4/{name}x4.png", picture(side, side))
    os.truncate("set/HR/cut.png", 200)
    Path("empty").mkdir()
    with pytest.raises(DataError) as caught:
        load_data(tiny(train_data="set", validation_data="empty", test_data="nowhere,Set14"))
    expected = (
        "wrongx4.png is 26x26",
        "lonely.png",
        "orphanx4.png",
        "cut.png",
        "empty holds no images",
        "nowhere is not",
    )
    for text in (*expected, "GTmod12", "srcaps download benchmarks"):
        assert text in str(caught.value)


def test_small_images_are_left_out_with_a_count(tiny):
    save("train/small.png", picture(23, 200))
    save("train/speck.png", picture(1, 1))
    data = load_data(tiny())
    assert len(data.train) == 4 and "2 of 6" in data.notes[0]
    with pytest.raises(DataError, match="128 px patch"):
        load_data(tiny(patch_size=128))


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
def test_a_shared_picture_is_refused(tiny, disguise):
    disguise(Image.open(save("train/secret.png", picture(203, 251, seed=77))))
    with pytest.raises(DataError, match=r"share a picture: train/secret.png = test/other"):
        load_data(tiny())
    assert len(load_data(tiny(exclude="secret.png")).train) == 4


def test_plain_pictures_are_not_mistaken_for_each_other(tiny):
    ramp = np.broadcast_to(np.arange(120, dtype=np.uint8)[:, None, None], (120, 120, 3))
    for folder, level in (("train", 10), ("test", 90)):
        save(f"{folder}/flat.png", np.full((120, 120, 3), level, np.uint8))
        save(f"{folder}/ramp.png", ramp + level)
    assert len(load_data(tiny()).tests[0]) == 4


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


def test_holdout(tiny):
    data = load_data(tiny(holdout=1))
    assert (len(data.train), len(data.validation), data.train.shared_with(data.validation)) == (3, 1, [])


def test_the_cache_decodes_once_and_notices_changes(monkeypatch):
    path = save("set/a.bmp", picture())
    first, status = load("set"), path.stat()
    with monkeypatch.context() as patch:
        patch.setattr(cache, "read_photo", lambda path: pytest.fail("decoded again"))
        assert load("set").entries == first.entries
    save(path, picture(seed=1))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    second = load("set")
    assert second.fingerprint != first.fingerprint
    assert torch.equal(first.pair(first.entries[0])[1], tensor(picture()))
    assert list(second.pixel_file.parent.glob("*.pixels")) == [second.pixel_file]
    os.truncate(second.pixel_file, 5)
    assert torch.equal(load("set").pair(second.entries[0])[1], tensor(picture(seed=1)))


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
