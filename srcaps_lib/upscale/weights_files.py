"""Weights that are not a run's. No code in such a file runs, so names and shapes must tell its architecture."""

import zipfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from srcaps_lib.errors import StorageError
from srcaps_lib.upscale import old_weights
from srcaps_lib.upscale.published import as_community_network, as_edsr_or_rcan
from srcaps_lib.upscale.registered import as_registered_model, near_miss
from srcaps_lib.workbook.networks import community
from srcaps_lib.workbook.networks.building import Weights
from srcaps_lib.workbook.networks.starting_weights import seeded

# Under which a checkpoint keeps its network, in the order of preference.
_WRAPPERS = ("params_ema", "params-ema", "params", "state_dict", "model_state_dict", "model", "net")
_COMPILED = "_orig_mod."  # torch.compile puts this wherever a part was compiled.


def load_weights_file(path: Path, model: str | None, options: dict[str, Any]) -> nn.Module:
    namings = list(_without_prefixes(_unwrapped(read_weights_file(path))))
    try:
        with seeded(), torch.no_grad():
            return _recognised(namings, model, options).eval()
    except StorageError as error:
        advice = next(filter(None, (near_miss(weights, options) for weights in namings)), error)
        raise StorageError(f"{path} cannot be used. {advice}") from error


def _recognised(namings: list[Weights], model: str | None, options: dict[str, Any]) -> nn.Module:
    # The user's class comes first, since it may give a known network's layers another `forward`.
    for opened_as in (partial(as_registered_model, model=model, given=options), as_edsr_or_rcan, as_community_network):
        for weights in namings:
            network = opened_as(weights)
            if network is not None:
                return network
    raise community.unknown_architecture()


def _unwrapped(stored: Any) -> Weights:
    if not isinstance(stored, dict):
        return {}
    for wrapper in stored if len(stored) == 1 else _WRAPPERS:
        if isinstance(stored.get(wrapper), dict):
            return _unwrapped(stored[wrapper])
    return {str(key).replace(_COMPILED, ""): value for key, value in stored.items() if isinstance(value, Tensor)}


def _without_prefixes(weights: Weights) -> Iterator[Weights]:
    """The weights as they are named, and then with each wrapper's name taken off, as from "model.module.head.bias".

    A wrapper's other values go with it, such as AveragedModel's count, or a loss that Lightning keeps beside "model".
    """
    yield weights
    parts: dict[str, Weights] = defaultdict(dict)
    for key, value in weights.items():
        wrapper, _, name = key.partition(".")
        if name:
            parts[wrapper][name] = value
    for wrapper, inner in parts.items():
        if len(parts) == 1 or wrapper in _WRAPPERS:
            yield from _without_prefixes(inner)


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
