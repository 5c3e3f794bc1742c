"""Fingerprints of losses and models that users register, so that editing one does not reuse its old runs."""

import dis
import inspect
from functools import partial
from pathlib import PurePath
from types import CodeType
from typing import Any

import numpy as np
from torch import Tensor, dtype, nn

from srcaps_lib.files import digest

_LIBRARIES = ("srcaps_lib", "torch", "kornia", "piq", "numpy", "builtins", "typing", "abc", "functools", "math")


def _in_library(definition: Any) -> bool:
    return (getattr(definition, "__module__", None) or "builtins").split(".")[0] in _LIBRARIES


def fingerprint(definition: Any) -> str | None:
    """Covers the code and the values that it refers to. None for this library's own, which has a version instead."""
    if hasattr(definition, "__qualname__") and str(definition.__module__).startswith("srcaps_lib."):
        return None
    return digest(_describe(definition, {}))


def _describe(value: Any, seen: dict[int, Any]) -> Any:
    if value is None or isinstance(value, bool | int | float | complex | str | bytes | dtype | PurePath):
        return repr(value)
    if not isinstance(value, tuple):  # Python shares equal tuples at will, and they cannot hold themselves.
        if id(value) in seen:
            return "described before"
        seen[id(value)] = value  # Kept alive, so that no other value gets its id.
    inner = partial(_describe, seen=seen)
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return digest(value.tolist())
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if isinstance(value, dict):
        return [[str(key), inner(item)] for key, item in value.items()]
    if isinstance(value, partial):
        return inner([value.func, value.args, value.keywords])
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, inner(value.co_consts)]
    if isinstance(value, property | staticmethod | classmethod) or inspect.ismethod(value):
        return inner([getattr(value, part, None) for part in ("fget", "__func__", "__self__")])
    if inspect.ismodule(value):
        return value.__name__
    if inspect.isroutine(value) or inspect.isclass(value):
        return inner(_parts(value))
    if _in_library(type(value)) and not isinstance(value, nn.Module):
        return type(value).__name__
    return inner([type(value), getattr(value, "__dict__", None)])


def _parts(definition: Any) -> Any:
    if _in_library(definition) or not (inspect.isclass(definition) or inspect.isfunction(definition)):
        return [getattr(definition, "__qualname__", None), getattr(definition, "__wrapped__", None)]
    if inspect.isclass(definition):
        members = vars(definition).items()
        return [definition.__bases__, {k: v for k, v in sorted(members) if callable(v) or not k.startswith("__")}]
    used = {
        name: definition.__globals__[name] for name in _names(definition.__code__) if name in definition.__globals__
    }
    enclosed = [cell.cell_contents for cell in definition.__closure__ or ()]
    return [definition.__code__, definition.__defaults__, definition.__kwdefaults__, used, enclosed]


def _names(code: CodeType) -> list[str]:
    own = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    return own + [name for inner in code.co_consts if isinstance(inner, CodeType) for name in _names(inner)]
