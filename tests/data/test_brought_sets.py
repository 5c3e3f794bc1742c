"""Sets that would give wrong scores if they were taken as they come."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from srcaps_lib.errors import DataError
from srcaps_lib.workbook.data.outputs import output_reader
from tests.data.sets import save_pair, scene, scored, shrink, splits
from tests.helpers import picture, save


@pytest.mark.parametrize(
    ("hr", "lr"),
    [
        ("test_HR/{}_x4.png", "test_LR/{}_x1.png"),
        ("GT/{}.png", "inputs/X4/{}_small.png"),
        ("sharp/{}.png", "blurry/{}.jpg"),
        ("sharp/{}.png", "small/X4/{}.png"),
        ("HR/val/{}.png", "LR/val/{}.png"),
        ("sharp/000/{}.png", "sharp_bicubic/X4/000/{}.png"),
    ],
)
def test_unused_pictures_of_the_inputs_size_are_refused_with_both_ways_on(hr, lr):
    for seed in range(5):
        save_pair(Path("set", hr.format(seed)), Path("set", lr.format(seed)), seed)
    hr_folder, lr_folder = (Path("set", name).parent.resolve() for name in (hr, lr))
    assert scored(f"{hr_folder}::{lr_folder}").entries
    Path("set", lr.format(0)).unlink()
    with pytest.raises(DataError) as refusal:
        scored(hr_folder)
    assert f"{hr_folder}::{lr_folder}" in str(refusal.value)
    assert len(scored(f"{hr_folder}::bicubic")) == 5


def test_another_set_of_small_pictures_is_not_taken_for_inputs():
    save("sets/test/a.png", scene())
    for seed in range(1, 5):
        save(f"sets/tiles/{seed}.png", shrink(scene(seed=seed)))
    assert len(scored("sets/test")) == 1


def save_tiles(rows, columns, ending="png"):
    for number in range(2):
        whole = picture(200, 200, seed=50 + number)
        for index, (row, column) in enumerate(np.ndindex(3, 3)):
            save(f"tiles/{number:04}_s{index:03}.{ending}", whole[row * rows :, column * columns :][:64, :64])


@pytest.mark.parametrize(("rows", "columns"), [(32, 32), (64, 32), (56, 64), (64, 56)])
@pytest.mark.parametrize("ending", ["png", "jpg"])
def test_holdout_is_refused_on_tiles_that_overlap(small_data, rows, columns, ending):
    save_tiles(rows, columns, ending)
    with pytest.raises(DataError, match=r"overlaps the training picture.*validation_data"):
        splits("tiles", holdout=1)
    assert len(splits("tiles").train) == 18


def test_holdout_takes_tiles_that_only_touch(small_data):
    save_tiles(64, 64)
    assert len(splits("tiles", holdout=3).train) == 15


@pytest.mark.parametrize("ending", ["tif", "png"])
def test_a_stack_is_refused_as_a_set_and_as_a_tools_result(ending):
    first, second = (Image.fromarray(scene(seed=seed)) for seed in range(2))
    Path("stacks").mkdir()
    first.save(f"stacks/a.{ending}", save_all=True, append_images=[second])
    with pytest.raises(DataError, match="stack of several pages"):
        scored("stacks")
    save("plain/a.png", scene())
    images = scored("plain")
    with pytest.raises(DataError, match="stack of several pages"):
        output_reader(Path("stacks"), images)(images.entries[0])


def test_a_thumbnail_is_no_page():
    Path("scans").mkdir()
    with tifffile.TiffWriter("scans/a.tif") as file:
        file.write(scene())
        file.write(shrink(scene()), subfiletype=1)
    assert scored("scans").entries[0].file_width == 128


@pytest.mark.parametrize("source", ["arrays", "arrays/HR", "arrays/HR::arrays/LR"])
@pytest.mark.parametrize("ending", [".npy", ".mat"])
def test_a_set_of_arrays_is_told_to_become_pictures(source, ending):
    for role in ("HR", "LR"):
        Path("arrays", role).mkdir(parents=True)
        Path("arrays", role, f"a{ending}").touch()
    with pytest.raises(DataError, match=rf"holds \{ending} files.*as a PNG"):
        scored(source)
