"""Weights that are not a run's. No code in such a file runs, so names and shapes must tell its architecture."""

from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from srcaps_lib.base.errors import StorageError
from srcaps_lib.base.randomness import seeded
from srcaps_lib.models import community
from srcaps_lib.models.building import Weights
from srcaps_lib.upscale.published import as_edsr_or_rcan
from srcaps_lib.upscale.registered import as_registered_model, near_miss

_WRAPPERS = ("params_ema", "params", "state_dict")  # In the order of preference.


def load_weights_file(path: Path, model: str | None, options: dict[str, Any]) -> nn.Module:
    stored = _read(path)
    weights = _unwrapped(stored)
    try:
        with seeded(), torch.no_grad():
            # The user's class comes first, since it may give a known network's layers another `forward`.
            network = as_registered_model(weights, model, options)
            if network is None:
                network = as_edsr_or_rcan(weights)
            if network is None:
                network = community.from_state_dict(stored)
    except StorageError as error:
        raise StorageError(f"{path} cannot be used. {near_miss(weights, options) or error}") from error
    return network.eval()


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
            file.seek(0)
            return safetensors.torch.load(file.read()) if is_safetensors else torch.load(file, "cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise anything.
        raise StorageError(
            f"{path} is damaged, or holds more than plain weights. Save the network's state_dict() alone."
        ) from error


def _unwrapped(stored: Any) -> Weights:
    if not isinstance(stored, dict):
        return {}
    for wrapper in _WRAPPERS:
        if isinstance(stored.get(wrapper), dict):
            return _unwrapped(stored[wrapper])
    return {str(key).removeprefix("module."): value for key, value in stored.items() if isinstance(value, Tensor)}
