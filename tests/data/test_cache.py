import os
import pickle

import numpy as np
import pytest
import torch

from srcaps_lib.errors import StorageError
from srcaps_lib.workbook.data import cache, pairs
from tests.data.sets import load
from tests.helpers import picture, save, tensor, write_pictures


def test_the_cache_decodes_once_and_notices_changes(monkeypatch):
    path = save("set/a.bmp", picture())
    first, status = load("set"), path.stat()
    with monkeypatch.context() as patch:
        patch.setattr(pairs, "read_photo", lambda path: pytest.fail("decoded again"))
        assert load("set").entries == first.entries
    save(path, picture(seed=1))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    second = load("set")
    assert second.fingerprint != first.fingerprint
    assert torch.equal(first.pair(first.entries[0])[1], tensor(picture()))
    assert list(second.pixel_file.parent.glob("*.pixels")) == [second.pixel_file]
    os.truncate(second.pixel_file, 5)
    assert torch.equal(load("set").pair(second.entries[0])[1], tensor(picture(seed=1)))


def damage(images, place, keep_time):
    status = images.pixel_file.stat()
    pixels = bytearray(images.pixel_file.read_bytes())
    pixels[place] ^= 1
    images.pixel_file.write_bytes(pixels)
    os.utime(images.pixel_file, ns=(status.st_atime_ns, status.st_mtime_ns + (not keep_time)))


@pytest.mark.parametrize("is_large", [False, True])
def test_any_damaged_byte_is_made_again(monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(cache, "_QUICK_TO_VERIFY", 0)
    write_pictures("set", 3)
    whole = load("set").pixel_file.read_bytes()
    for place in (0, -1, *np.random.default_rng(0).integers(len(whole), size=5)):
        damage(load("set"), place, keep_time=not is_large)
        assert load("set").pixels.tobytes() == whole


@pytest.mark.parametrize(
    "use",
    [
        lambda images: images.pair(images.entries[-1]),
        lambda images: pickle.loads(pickle.dumps(images)).patches(24, 3, 0).batch(0),
    ],
)
def test_silent_damage_to_a_large_set_stops_its_first_use(monkeypatch, use):
    monkeypatch.setattr(cache, "_QUICK_TO_VERIFY", 0)
    write_pictures("set", 3)
    damage(load("set"), -1, keep_time=True)
    images = load("set")
    with pytest.raises(StorageError, match=rf"{images.pixel_file.name} is damaged at 2.png"):
        use(images)
    assert torch.equal(load("set").pair(images.entries[-1])[1], tensor(picture(seed=2)))
