import argparse
import collections
import datetime
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from srcaps_lib.errors import StorageError
from srcaps_lib.upscale.weights_files import load_weights_file, read_weights_file


def saved(content, is_old):
    torch.save(content, "a.pth", _use_new_zipfile_serialization=not is_old)
    return Path("a.pth")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_tensors_are_read_exactly_under_each_of_their_names(seed, is_old):
    torch.manual_seed(seed)
    shared = 100 * torch.rand(torch.randint(2, 6, (3,)).tolist())
    kinds = torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.uint8, torch.bool
    tensors = {str(kind): shared.to(kind) for kind in kinds}
    tensors |= {"view": shared[1:, :, 1].T, "number": shared[1, 1, 1], "empty": torch.ones(0, 3)}
    norm = nn.BatchNorm2d(3)
    content = {"params": norm.state_dict(), "same": tensors, "epoch": 7, "list": [nn.Parameter(shared), tensors]}
    expected = norm.state_dict(prefix="params.") | {"list.0": shared}
    expected |= {start + name: value for start in ("same.", "list.1.") for name, value in tensors.items()}
    torch.testing.assert_close(read_weights_file(saved(content, is_old))[0], expected, atol=0, rtol=0)


@pytest.mark.parametrize("is_old", [False, True])
def test_a_trainers_objects_are_passed_over_and_nothing_runs(is_old):
    optimizer = torch.optim.SGD(nn.Linear(1, 1).parameters())
    circle = []
    circle.append(circle)
    notes = [
        *(
            Trap(),
            Path("runs"),
            argparse.Namespace(rate=1e-4),
            datetime.timedelta(1),
            {1, 2},
            range(3),
            b"\xff",
            circle,
        ),
        *(np.float64(31.2), np.zeros(3), np.random.get_state(), np.random.default_rng(0), random.getstate()),
        *(torch.device("cpu"), torch.float16, torch.Size([1]), collections.deque([1]), collections.defaultdict(list)),
        torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 5]).state_dict(),
        torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 10),
    ]
    tensors, _ = read_weights_file(saved({"notes": notes, "weights": torch.arange(3)}, is_old))
    assert list(tensors) == ["weights"] and tensors["weights"].tolist() == [0, 1, 2]
    assert not Path("sprung").exists()


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("beside", [{}, {"generator": torch.get_rng_state()}])
def test_a_whole_pickled_network_is_refused_with_a_way_out(beside, is_old):
    with pytest.raises(StorageError, match=r"holds objects \(.*Linear.*state_dict\(\) alone"):
        load_weights_file(saved({"model": nn.Linear(1, 1)} | beside, is_old), None, {})


def doubled(content, times):
    for _ in range(times):
        content = [content, content]
    return content


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize(
    "content",
    [{"body.0.weight": torch.ones(1).expand(20_000, 20_000, 3, 3)}, doubled(torch.ones(1), 40)],
    ids=["one value repeated", "one list repeated"],
)
def test_a_tiny_file_that_claims_gigabytes_is_refused(content, is_old):
    with pytest.raises(StorageError, match="It claims"):
        read_weights_file(saved(content, is_old))


def test_torchscript_is_named():
    with zipfile.ZipFile("script.pt", "w") as archive:  # Newer releases of torch no longer write it.
        archive.writestr("script/constants.pkl", b"")
    with pytest.raises(StorageError, match=r"is TorchScript"):
        read_weights_file(Path("script.pt"))


@pytest.mark.parametrize("is_old", [False, True])
def test_a_file_that_is_cut_short_is_damaged(is_old):
    path = saved({"weights": torch.ones(50)}, is_old)
    whole = path.read_bytes()
    for length in range(0, len(whole), 29):
        path.write_bytes(whole[:length])
        with pytest.raises(StorageError, match="is damaged"):
            read_weights_file(path)


def test_an_old_file_cannot_reach_beyond_its_values():
    path = saved({"weights": torch.ones(5)}, is_old=True)
    five, two_hundred = b"K\x05\x85", b"K\xc8\x85"  # The tensor's size, as pickle writes it.
    assert path.read_bytes().count(five) == 1
    path.write_bytes(path.read_bytes().replace(five, two_hundred))
    with pytest.raises(StorageError, match="is damaged"):
        read_weights_file(path)
