import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn

from srcaps_lib.errors import StorageError
from srcaps_lib.upscale.weights_files import read_weights_file


def saved(content, is_old):
    torch.save(content, "a.pth", _use_new_zipfile_serialization=not is_old)
    return Path("a.pth")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize("seed", range(5))
def test_files_from_before_torch_1_6_are_read_exactly(seed):
    torch.manual_seed(seed)
    shared = 100 * torch.rand(torch.randint(2, 6, (3,)).tolist())
    kinds = torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.uint8, torch.bool
    tensors = {str(kind): shared.to(kind) for kind in kinds}
    tensors |= {"view": shared[1:, :, 1].T, "number": shared[1, 1, 1], "empty": torch.ones(0, 3)}
    content = {"params": nn.BatchNorm2d(3).state_dict(), "more": tensors | {"own": nn.Parameter(shared)}, "epoch": 7}
    torch.testing.assert_close(read_weights_file(saved(content, is_old=True)), content, atol=0, rtol=0)


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize(("content", "name"), [(Trap(), "getattr"), (nn.Linear(1, 1), "Linear")])
def test_a_file_with_code_is_refused_with_the_reason_and_a_way_out(content, name, is_old):
    with pytest.raises(StorageError, match=rf"more than plain weights \(.*{name}.*state_dict\(\) alone"):
        read_weights_file(saved({"weights": torch.ones(1), "more": content}, is_old))
    assert not Path("sprung").exists()


def test_torchscript_is_named():
    with zipfile.ZipFile("script.pt", "w") as archive:  # Newer releases of torch no longer write it.
        archive.writestr("script/constants.pkl", b"")
    with pytest.raises(StorageError, match=r"\(TorchScript\)"):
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
