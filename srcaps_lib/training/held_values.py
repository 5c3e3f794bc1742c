"""What the user's objects keep in plain attributes, such as `self.n`. A `state_dict` leaves that out."""

import random
import sys
from collections import deque
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from srcaps_lib.augmentations import Augmentation
from srcaps_lib.base.own_code import is_users_file
from srcaps_lib.base.signatures import BatchFunction

_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set)}
_BIT_GENERATORS = {kind.__name__: kind for kind in np.random.BitGenerator.__subclasses__()}
_SAVED_BY_TORCH = frozenset([*vars(nn.Module()), "state", "param_groups"])


class _NotPlain(Exception):
    pass


class HeldValues:
    """Those that have changed since this was made, in a form that a checkpoint can hold without running code."""

    def __init__(self, roots: dict[str, Any]) -> None:
        self.roots = roots
        self.at_start = self._all()

    def state_dict(self) -> dict[str, Any]:
        return {path: value for path, value in self._all().items() if value != self.at_start.get(path)}

    def load_state_dict(self, changed: dict[str, Any]) -> None:
        now, owners = self._all(), dict(self._owners())
        for path, encoded in (self.at_start | changed).items():
            owner_path, _, name = path.rpartition(".")
            if encoded != now.get(path) and owner_path in owners:
                _assign(owners[owner_path], name, _decoded(encoded))

    def _owners(self) -> Iterator[tuple[str, Any]]:
        seen: set[int] = set()
        for name, root in self.roots.items():
            yield from _owners_in(root, name, seen)

    def _all(self) -> dict[str, Any]:
        values = {}
        for path, owner in self._owners():
            for name, value in _attributes(owner).items():
                try:
                    values[f"{path}.{name}"] = _encoded(value)
                except _NotPlain:
                    continue
        return values


def _attributes(owner: Any) -> dict[str, Any]:
    attributes = {name: value for name, value in vars(owner).items() if name not in _SAVED_BY_TORCH}
    if isinstance(owner, nn.Module):
        attributes |= owner._modules
        attributes |= {name: owner._buffers[name] for name in sorted(owner._non_persistent_buffers_set)}
    return attributes


def _can_hold_values(value: Any) -> bool:
    if isinstance(value, nn.Module | BatchFunction | Augmentation | SimpleNamespace):
        return True
    file = getattr(sys.modules.get(type(value).__module__), "__file__", None)
    is_users = type(value).__module__ == "__main__" or (file is not None and is_users_file(file))
    return is_users and hasattr(value, "__dict__")


def _owners_in(value: Any, path: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if id(value) in seen:
        return
    if isinstance(value, dict):
        inside = {str(key): item for key, item in value.items() if isinstance(key, str | int)}
    elif isinstance(value, list | tuple):
        inside = {str(index): item for index, item in enumerate(value)}
    elif _can_hold_values(value):
        inside = _attributes(value)
        yield path, value
    else:
        return
    seen.add(id(value))
    for name, item in inside.items():
        yield from _owners_in(item, f"{path}.{name}", seen)


def _assign(owner: Any, name: str, value: Any) -> None:
    present = getattr(owner, name, None)
    if isinstance(present, dict) and isinstance(value, dict):  # In place, since it may be a Counter or the like.
        present.clear()
        for key, item in value.items():
            present[key] = item
    else:
        setattr(owner, name, value)


def _encoded(value: Any) -> tuple[Any, ...]:
    """A kind, and its content."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return "numpy", value.tolist(), value.dtype.name
    if type(value) in (type(None), bool, int, float, str):
        return "plain", value
    if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
        return "tensor", safetensors.torch.save({"": value.detach().cpu().contiguous()}), value.device.type
    if type(value) in _SEQUENCES.values():
        return type(value).__name__, [_encoded(item) for item in value]
    if isinstance(value, deque):
        return "deque", [_encoded(item) for item in value], value.maxlen
    if isinstance(value, dict):
        return "dict", [(_encoded(key), _encoded(item)) for key, item in value.items()]
    if isinstance(value, torch.Generator):
        return "torch generator", _encoded(value.get_state()), value.device.type
    if isinstance(value, np.random.Generator):
        return "numpy generator", _encoded(value.bit_generator.state)
    if isinstance(value, np.random.RandomState):
        return "numpy state", _encoded(value.get_state())
    if type(value) is random.Random:
        return "python generator", _encoded(value.getstate())
    raise _NotPlain


def _decoded(encoded: Any) -> Any:
    kind, content, *details = encoded
    match kind:
        case "plain":
            return content
        case "numpy":
            return np.array(content, details[0])[()]
        case "tensor":
            return safetensors.torch.load(content)[""].to(_device(details[0]))
        case "deque":
            return deque(map(_decoded, content), details[0])
        case "dict":
            return {_decoded(key): _decoded(item) for key, item in content}
        case "torch generator":
            return torch.Generator(_device(details[0])).set_state(_decoded(content))
        case "numpy generator":
            state = _decoded(content)
            bits = _BIT_GENERATORS[state["bit_generator"]]()
            bits.state = state
            return np.random.Generator(bits)
        case "numpy state":
            legacy = np.random.RandomState()
            legacy.set_state(_decoded(content))
            return legacy
        case "python generator":
            generator = random.Random()
            generator.setstate(_decoded(content))
            return generator
    return _SEQUENCES[kind](map(_decoded, content))


def _device(kind: str) -> str:
    return kind if torch.get_device_module(kind).is_available() else "cpu"
