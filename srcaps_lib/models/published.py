"""Weights files of the official EDSR and RCAN code, as our networks."""

import pickle
import re
from pathlib import Path

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from srcaps_lib.base.errors import StorageError
from srcaps_lib.models import build_model
from srcaps_lib.models.layers import DIV2K_MEAN

_SECTIONS = ("head", "body", "tail")
_LARGE_EDSR_FEATURES = 256  # Trained with a residual scale of 0.1, which the file does not record.


def load_published(path: Path) -> nn.Module:
    """The network's kind, size and scale follow from the file's names and shapes. No code in the file runs."""
    try:
        return _convert(torch.load(path, map_location="cpu", weights_only=True)).eval()
    except (pickle.UnpicklingError, SafetensorError, EOFError, LookupError, AttributeError, RuntimeError, ValueError):
        raise StorageError(f"{path} does not hold the plain weights of an official EDSR or RCAN network.") from None


def _convert(stored: dict[str, Tensor]) -> nn.Module:
    stored = {key.removeprefix("module."): value for key, value in stored.items()}
    if not torch.allclose(stored["sub_mean.bias"], -255 * torch.tensor(DIV2K_MEAN), atol=0.01):
        raise ValueError("another mean or pixel range")

    def count(pattern: str) -> int:
        return sum(re.fullmatch(pattern, key) is not None for key in stored)

    features = len(stored["head.0.weight"])
    scale = 4 if "tail.0.2.weight" in stored else round((len(stored["tail.0.0.weight"]) / features) ** 0.5)
    if groups := count(r"body\.\d+\.body\.0\.body\.0\.weight"):
        layers = count(r"body\.0\.body\.\d+\.body\.0\.weight")
        reduction = features // len(stored["body.0.body.0.body.3.conv_du.0.weight"])
        model = build_model("rcan", scale, features=features, blocks=groups, layers=layers, reduction=reduction)
    else:
        blocks = count(r"body\.\d+\.body\.0\.weight")
        residual_scale = 0.1 if features == _LARGE_EDSR_FEATURES else 1.0
        model = build_model("edsr", scale, features=features, blocks=blocks, residual_scale=residual_scale)

    def position(key: str) -> tuple[int, list[int], bool]:
        return _SECTIONS.index(key.split(".")[0]), [int(n) for n in re.findall(r"\d+", key)], key.endswith("bias")

    keys = sorted((key for key in stored if key.startswith(_SECTIONS)), key=position)
    weights = {ours: _to_unit_range(key, stored[key]) for ours, key in zip(model.state_dict(), keys, strict=True)}
    model.load_state_dict(weights)
    return model


def _to_unit_range(key: str, value: Tensor) -> Tensor:
    """The official code feeds pixels up to 255. Convolutions and ReLU commute with that factor; the gate does not."""
    if ".conv_du.2." in key:
        return value * 255 if key.endswith("weight") else value
    return value / 255 if key.endswith("bias") else value
