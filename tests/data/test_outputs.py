import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from srcaps_lib.errors import DataError
from srcaps_lib.workbook.data.outputs import output_reader
from tests.data.sets import scored
from tests.helpers import picture, save, tensor, write_pictures


def test_a_result_belongs_to_the_longest_name_that_it_begins_with():
    results = {"a": "ax4", "a_1": "A_1_x4_mine", "a1": "a1", "b_SRF_4_HR": "b_SRF_4_RCAN"}
    for seed, (name, result) in enumerate(results.items()):
        save(f"set/{name}.png", picture(seed=seed))
        save(f"results/set-bicubic/{result}.bmp", picture(seed=seed + 10))
    for folder in ("set", "results/set-bicubic"):
        save(f"{folder}/a_blank.png", picture() * 0)
    images = scored("set::bicubic")
    read = output_reader(Path("results"), images)
    found = {entry.name: read(entry) for entry in images.entries}
    torch.testing.assert_close(found, {f"{name}.png": tensor(picture(seed=10 + n)) for n, name in enumerate(results)})


def test_missing_and_ambiguous_results_are_listed():
    write_pictures("set", 2)
    for name in ("0_first", "0_second"):
        save(f"results/{name}.png", picture())
    with pytest.raises(DataError, match=r"2 files for set/0.png.*0_second.png\n.*no files for set/1.png"):
        output_reader(Path("results"), scored("set"))
    save("set/1.bmp", picture(seed=9))
    with pytest.raises(DataError, match="several pictures named '1'"):
        output_reader(Path("results"), scored("set"))


def test_a_result_has_the_hr_size_or_its_trimmed_size():
    save("set/a.png", picture(50, 61))
    images, result = scored("set"), picture(60, 70, seed=1)
    for height, width in np.ndindex(6, 6):
        size = (47 + height, 59 + width)
        save("results/a.png", result[: size[0], : size[1]])
        read = output_reader(Path("results"), images)
        if size in ((50, 61), (48, 60)):
            assert torch.equal(read(images.entries[0]), tensor(result[:48, :60]))
        else:
            with pytest.raises(DataError, match="needs 61x50 or 60x48"):
                read(images.entries[0])


def test_thousands_of_results_are_matched_at_once():
    write_pictures("set", 1)
    images = scored("set")
    entries = [replace(images.entries[0], name=f"{number}.png") for number in range(4000)]
    save("results/3999_mine.png", picture(seed=5))
    for number in range(3999):
        Path(f"results/{number}_mine.png").touch()
    began = time.process_time()
    assert torch.equal(output_reader(Path("results"), images.subset(entries))(entries[-1]), tensor(picture(seed=5)))
    assert time.process_time() - began < 2  # Comparing every name with every other takes minutes.
