import os
from pathlib import Path

import pytest
import torch

from srcaps_lib.errors import DataError
from srcaps_lib.workbook.data.outputs import output_reader
from srcaps_lib.workbook.data.sources import map_paths
from tests.data.sets import load, save_pair, scene, scored, shrink, splits
from tests.helpers import picture, save, tensor

LAYOUTS = {
    "DIV2K": ("set/DIV2K_train_HR/{}.png", "set/DIV2K_train_LR_bicubic/X4/{}x4.png"),
    "EDSR": ("set/HR/{}.png", "set/LR_bicubic/X4/{}x4.png"),
    "HR and LR": ("set/HR/{}.png", "set/LR/{}.png"),
    "LR named by scale": ("set/HR/{}.png", "set/LR_x4/{}.png"),
    "GT and LQ": ("set/GT/{}.png", "set/LQ/{}.png"),
    "One folder": ("set/{}_HR.png", "set/{}_LR.png"),
    "RealSR": ("set/{}_HR.png", "set/{}_LR4.png"),
    "Only LR marked": ("set/{}.png", "set/{}-lq.png"),
    "Marked in two folders": ("set/HR/{}_HR.png", "set/LR/{}_LR.png"),
    "Unpacked by Windows": (
        "set/DIV2K_train_HR/DIV2K_train_HR/{}.png",
        "set/DIV2K_train_LR_bicubic_X4/DIV2K_train_LR_bicubic/X4/{}x4.png",
    ),
    "BasicSR": ("set/GTmod12/{}.png", "set/LRbicx4/{}.PNG"),
    "SelfExSR": ("set/image_SRF_4/{}_SRF_4_HR.png", "set/image_SRF_4/{}_SRF_4_LR.png"),
}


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
    assert (len(images), images.notes) == (len(names), ())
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
    save("set/HR/a.png", scene(101, 103))
    save("set/LR_bicubic/X4/ax4.png", shrink(scene(101, 103)))
    images = load("set")
    assert torch.equal(images.pair(images.entries[0])[1], tensor(scene(101, 103)[:100, :100]))


def test_every_problem_is_listed_at_once():
    for name in ("wrong", "lonely", "cut"):
        save(f"set/HR/{name}.png", picture(101, 103))
    for name, side in (("wrong", 26), ("cut", 25), ("orphan", 25)):
        save(f"set/LR_bicubic/X4/{name}x4.png", picture(side, side))
    os.truncate("set/HR/cut.png", 200)
    Path("empty").mkdir()
    with pytest.raises(DataError) as caught:
        splits("set", "empty", "nowhere,Set14")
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


@pytest.mark.parametrize(
    ("hr", "lr"),
    [
        ("DIV2K_valid_HR/0801.png", "DIV2K_valid_LR_wild/0801x4w.png"),
        ("DIV2K_valid_HR/0801.png", "DIV2K_valid_LR_unknown/X4/0801x4.png"),
        ("train_HR/a.png", "train_LR/a.png"),
        ("GT/hr_a.png", "blurry/4/lr_a.png"),
        *(("HR/a.png", f"{name}/a.png") for name in ("LR_4x", "LR4", "LR_jpeg", "input")),
    ],
)
def test_an_unknown_lr_folder_is_refused_with_a_spelling_that_works(hr, lr):
    hr, lr = Path("set", hr), Path("set", lr)
    save_pair(hr, lr)
    with pytest.raises(DataError, match=r"::LR_FOLDER|::bicubic"):
        load("set")
    with pytest.raises(DataError) as caught:
        load(hr.parent)
    with_lr, without = (load(word.rstrip(".")) for word in str(caught.value).split() if "::" in word)
    assert torch.equal(with_lr.pair(with_lr.entries[0])[0], tensor(shrink(scene())))
    assert "LR made by bicubic" in str(without) and with_lr.name != without.name


def test_a_neighbour_that_only_shares_names_and_sizes_is_no_lr_folder():
    save("train_HR/1.png", scene(seed=1))
    save("valid_LR/1.png", shrink(scene(seed=2)))
    assert load("train_HR").notes == ()


def test_a_plain_folder_is_taken_as_it_is():
    save_pair("photos/a.png", "thumbnails/a.png", scale=8)
    assert str(load("photos")) == "photos (1 image, LR made by bicubic)"


@pytest.mark.parametrize("source", ["set", "set/HR::set/LR"])
def test_a_pair_that_the_check_refuses_can_be_accepted(source):
    save("set/HR/a.png", scene(seed=1))
    save("set/LR/a.png", shrink(scene(seed=2)))
    for _ in range(2):  # The accepted set's cache must not serve the checked one.
        with pytest.raises(DataError, match="add ::unchecked"):
            load(source)
        images = load(f"{source}::unchecked")
        assert torch.equal(images.pair(images.entries[0])[0], tensor(shrink(scene(seed=2))))
        assert "used unchecked: a.png" in images.notes[0]


@pytest.mark.parametrize("source", ["set", "set/GTmod12"])
def test_other_scales_are_no_surprise_and_other_folders_are_noted(source, book):
    for scale in (2, 3, 4):
        save_pair("set/GTmod12/a.png", f"set/LRbicx{scale}/a.png", scale=scale)
    save("set/original/a.png", scene())
    save("set/LR_noisy/X4/a.png", shrink(scene()))
    for name in ("b.exr", "README.txt"):
        Path("set/GTmod12", name).write_text("x")
    Path("set/original/circle").symlink_to("..")
    images = load(book / source)
    unused = {"set": "GTmod12/b.exr, LR_noisy/X4/, original/", "set/GTmod12": "b.exr, ../LR_noisy/X4/"}[source]
    assert images.notes == (f"set: these files are not used: {unused}.",)
    assert str(images) == "set (1 image, 1 with their own LR files)"


def test_marks_in_one_folder():
    for scale in (2, 4):
        save_pair("real/a_HR.png", f"real/a_LR{scale}.png", scale=scale)
    assert [[entry.has_lr_file for entry in load("real", scale=s).entries] for s in (2, 3, 4)] == [[1], [0], [1]]
    save_pair("selfexsr/a_SRF_4_HR.png", "selfexsr/a_SRF_4_LR.png")
    save("selfexsr/a_SRF_4_glasner.png", scene())
    assert len(load("selfexsr")) == 1 and "a_SRF_4_glasner.png" in load("selfexsr").notes[0]
    save("edited/a_LR.png", scene())
    save("edited/b.png", scene(seed=1))
    assert len(load("edited")) == 2


def test_small_copies_of_any_name_are_not_scored_as_hr(small_data):
    save_pair("set/large.png", "set/tiny.png")
    with pytest.raises(DataError, match=r"smaller copies.*set/tiny.png = set/large.png"):
        scored("set")
    assert "smaller copies" in splits(train="set").notes[0]


def test_pictures_in_subfolders_are_refused_until_named():
    save("set/a.png", picture())
    save("set/trip/monday/b.png", picture(seed=1))
    with pytest.raises(DataError, match=r"also has pictures in trip/monday/.*::bicubic"):
        load("set")
    assert [entry.name for entry in load("set::bicubic", "set/trip/monday").entries] == ["a.png", "b.png"]


@pytest.mark.parametrize(("source", "text"), [("set::", "lacks a folder"), ("set::absent", "absent is not a folder")])
def test_half_a_pair_is_refused(source, text):
    save("set/a.png", picture())
    with pytest.raises(DataError, match=text):
        load(source)


def test_map_paths():
    mapped = [map_paths(source, str.upper) for source in ("/a", "/a::b/c", "a::bicubic", "a::unchecked")]
    assert mapped == ["/A", "/A::B/C", "A::bicubic", "A::unchecked"]


def test_names_that_are_not_utf8_become_clean_text(small_data):
    folder, first, second = map(os.fsdecode, (b"\xe9t\xe9", b"caf\xe9.png", b"caf\xe8.png"))
    for seed, name in enumerate((first, second), start=50):
        save(Path(folder, name), picture(seed=seed))
        save(Path("results", folder, name), picture(seed=seed + 5))
    Path(folder, first + ".raw").write_text("x")
    images = scored(folder)
    assert [images.name, *(entry.name for entry in images.entries)] == ["%E9t%E9", "caf%E8.png", "caf%E9.png"]
    assert "caf%E9.png.raw" in images.notes[0]
    assert torch.equal(output_reader(Path("results"), images)(images.entries[1]), tensor(picture(seed=55)))
    assert len(splits(train=folder, exclude=[first]).train) == 1
    Path(folder, first).write_text("x")
    with pytest.raises(DataError, match=r"caf%E9.png cannot be read"):
        load(folder)
