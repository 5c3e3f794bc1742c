"""Reading a file of weights from anywhere. Nothing in it can run."""

import zipfile
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from srcaps_lib.base import old_weights
from srcaps_lib.base.errors import StorageError


def read_weights_file(path: Path) -> Any:
    """What safetensors or any release of torch.save has stored. The content decides, whatever the name's ending."""
    try:
        with path.open("rb") as file:
            start = file.read(len(old_weights.SIGNATURE))
            file.seek(0)
            if start == old_weights.SIGNATURE:
                return old_weights.load(file)
            if start[8:9] == b"{":
                return safetensors.torch.load(file.read())
            _check_holds_no_code(path)
            return torch.load(file, "cpu", weights_only=True)
    except old_weights.NotPlainError as error:
        raise StorageError(
            f"{path} holds more than plain weights ({error}), and opening that could run any code. If you trust the "
            "file, load it where its own code is installed, with torch.load(file, weights_only=False), or with "
            "torch.jit.load for TorchScript. Then save the network's state_dict() alone, with torch.save."
        ) from error
    except Exception as error:  # A damaged pickle can raise anything.
        raise StorageError(f"{path} is damaged, or is not a file of PyTorch or safetensors weights.") from error


def _check_holds_no_code(path: Path) -> None:
    """torch.load would refuse these too, but without saying what it found."""
    with zipfile.ZipFile(path) as archive:
        if any(name.endswith("/constants.pkl") for name in archive.namelist()):
            raise old_weights.NotPlainError("TorchScript")
    if names := torch.serialization.get_unsafe_globals_in_checkpoint(path):
        raise old_weights.NotPlainError(", ".join(sorted(names)[:3]))
