"""Fingerprints of losses and models that users register, so that editing one does not reuse its old runs."""

import dis
import importlib
import inspect
import sysconfig
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import CodeType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, dtype, nn

from srcaps_lib.base.files import digest

_LIBRARIES = ("srcaps_lib", "torch", "kornia", "piq", "numpy", "builtins", "typing", "abc", "functools", "math")
_INSTALLED = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))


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
    code, namespace = definition.__code__, definition.__globals__
    used = {name: namespace[name] for name in _names(code, "LOAD_GLOBAL") if name in namespace}
    enclosed = [cell.cell_contents for cell in definition.__closure__ or ()]
    modules = [value for value in (*used.values(), *enclosed) if inspect.ismodule(value)]
    for name in _names(code, "IMPORT_NAME"):
        with suppress(ImportError, ValueError):  # An optional or a relative import.
            modules.append(importlib.import_module(name))
    reached = _members(modules, _names(code, "LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"))
    return [code, definition.__defaults__, definition.__kwdefaults__, used, enclosed, reached]


def _members(modules: list[ModuleType], names: list[str]) -> list[Any]:
    """What `names` stand for in the user's own modules, as `edge` does in `my_losses.edge(sr, hr)`."""
    members: list[Any] = []
    for module in modules:  # The list grows as submodules are found.
        place = str(getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), ""))
        if place and not place.startswith(_INSTALLED) and module.__name__.split(".")[0] not in _LIBRARIES:
            members += [vars(module)[name] for name in names if name in vars(module)]
            modules += [member for member in members if inspect.ismodule(member) and member not in modules]
    return members


def _names(code: CodeType, *operations: str) -> list[str]:
    own = [step.argval for step in dis.get_instructions(code) if step.opname in operations]
    nested = (inner for inner in code.co_consts if isinstance(inner, CodeType))
    return own + [name for inner in nested for name in _names(inner, *operations)]
