"""What the user's code is: its instructions, and the plain values that it names or holds.

It reads the code that is in memory, not its file, so comments and docstrings do not count, and neither does an edit
that was never loaded. Installed packages count by name alone, except for the one that the entry itself comes from.
"""

import dis
import importlib.util
import inspect
import itertools
import logging
import os
import random
import sys
from argparse import Namespace
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import cached_property, partial
from pathlib import PurePath
from re import Pattern
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from srcaps_lib.base.files import checksum, digest
from srcaps_lib.base.own_code import definition_of, is_built_in, is_users_file
from srcaps_lib.config.keywords import REGISTRIES

_SPELT_OUT = (
    *(type(None), int, float, complex, str, bytes, range, slice, Enum, PurePath, Decimal, Fraction, Pattern),
    *(np.generic, np.dtype, torch.dtype),
)
_DEEPEST_IN_FOREIGN_OBJECTS = 2
_LAYOUT_ONLY = ("NOP", "EXTENDED_ARG")
_DOCUMENTATION = ("__doc__", "__firstlineno__", "__module__")
_MODULE_CONTENTS = ("training", "_parameters", "_buffers", "_modules")
_MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks")
_MODULE_PLUMBING = frozenset(vars(nn.Module()))


@dataclass(frozen=True)
class Fingerprint:
    pieces: dict[str, str]  # A hash for each function and variable, by its name. The values themselves may be private.
    states: dict[str, str]  # Of the variables that hold a number or a generator, which running must leave alone.


def fingerprint(entry: Any) -> Fingerprint:
    """It has no pieces for a function or class of this library, which a release may reword."""
    definition = definition_of(entry)
    package = str(definition.__module__).partition(".")[0]
    reader = _Reader(own_package=None if package in ("srcaps_lib", "torch") else package)
    description = reader.read(entry)
    if reader.pieces or entry is not definition or not is_built_in(entry):
        reader.pieces["what was registered"].append(description)
    return Fingerprint({name: digest(readings) for name, readings in reader.pieces.items()}, reader.states)


def _instructions(code: CodeType) -> list[Any]:
    """Without what depends on lines, comments and docstrings."""
    kept = [each for each in dis.get_instructions(code) if each.opname not in _LAYOUT_ONLY]
    steps: list[Any] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    for each in kept:
        if each.opname == "STORE_NAME" and each.argval in _DOCUMENTATION:
            steps.pop()  # The value that it stores.
        elif each.opcode in dis.hasjrel:
            steps.append([each.opname, sum(other.offset < each.argval for other in kept)])
        elif isinstance(each.argval, CodeType):
            steps.append(_instructions(each.argval))
        elif isinstance(each.argval, frozenset):
            steps.append(sorted(map(repr, each.argval)))
        elif each.opname == "KW_NAMES":
            steps.append(code.co_consts[each.arg or 0])
        else:
            steps.append([each.opname, repr(each.argval)])
    return steps


def _operations(code: CodeType) -> Iterator[dis.Instruction]:
    """Also of the functions and classes that it defines."""
    for each in dis.get_instructions(code):
        yield each
        if isinstance(each.argval, CodeType):
            yield from _operations(each.argval)


def _without_torchs_wrapper(value: Any) -> Any:
    """torch wraps the `step` of an optimiser's class when its first instance is made."""
    while isinstance(value, FunctionType) and getattr(value, "hooked", False) and hasattr(value, "__wrapped__"):
        value = value.__wrapped__
    return value


class _Reader:
    """Follows references from an entry. `read` gives something that JSON can hold."""

    def __init__(self, own_package: str | None) -> None:
        self.own_package = own_package
        self.pieces: dict[str, list[Any]] = defaultdict(list)
        self.states: dict[str, str] = {}
        self.foreign_depth = 0
        self.seen: dict[int, Any] = {}  # It keeps each object, so that no other gets its id.

    def read(self, value: Any) -> Any:
        if isinstance(value, _SPELT_OUT):
            return repr(value)
        if isinstance(value, tuple):  # Python shares equal ones, so meeting one again says nothing.
            return [self.read(item) for item in value]
        if isinstance(value, FunctionType | type):
            return self._definition(value)
        if id(value) in self.seen:
            return "again"
        self.seen[id(value)] = value
        if isinstance(value, Tensor | np.ndarray | pd.Series | pd.DataFrame):
            return _array(value)
        if isinstance(value, Mapping) and value is not os.environ:
            return [[self.read(key), self.read(item)] for key, item in value.items()]
        if isinstance(value, list | deque):
            return [self.read(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(digest(self.read(item)) for item in value)
        if isinstance(value, ModuleType):
            return self._module(value, {name for name in vars(value) if not name.startswith("__")})
        return self._object(value)

    def _variable(self, name: str, value: Any) -> None:
        self.pieces[name].append(self.read(value))
        if state := _state_of(value):
            self.states[name] = state

    def _is_users(self, module_name: str | None) -> bool:
        if str(module_name).partition(".")[0] in ("__main__", self.own_package):
            return True
        if module_name not in sys.modules:  # Its text was run by exec.
            return True
        file = getattr(sys.modules[module_name], "__file__", None)
        return isinstance(file, str) and is_users_file(file)

    def _definition(self, value: Any) -> Any:
        is_function = isinstance(value, FunctionType)
        # A wrapper takes the module's name of the function that it wraps, so a function's globals tell better.
        module_name = value.__globals__.get("__name__") if is_function else value.__module__
        is_users = self._is_users(module_name)
        if id(value) not in self.seen:
            self.seen[id(value)] = value
            if is_users:
                (self._function if is_function else self._class)(value)
            elif is_function:  # A decorator's or a factory's result may hold the user's function.
                for held in _closure(value).values():
                    if isinstance(held, FunctionType):
                        self.read(held)
        return value.__qualname__ if is_users else f"{str(module_name).partition('.')[0]} {value.__qualname__}"

    def _function(self, function: FunctionType) -> None:
        code, name = function.__code__, function.__qualname__
        self.pieces[name].append(
            [_instructions(code), self.read(function.__defaults__), self.read(function.__kwdefaults__)]
        )
        operations = list(_operations(code))
        words = {each.argval for each in operations if isinstance(each.argval, str)}
        named = {each.argval for each in operations if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        variables = {key: function.__globals__[key] for key in sorted(named) if key in function.__globals__}
        variables |= _closure(function)
        variables |= {f"{name}.{key}": value for key, value in vars(function).items() if not key.startswith("__")}
        for each in operations:
            if each.opname == "IMPORT_NAME":
                variables |= self._imported(each.argval)
        for key, value in variables.items():
            if isinstance(value, ModuleType):
                self.pieces[key].append(self._module(value, words))
            elif any(value is registry for registry in REGISTRIES.values()):
                self._variable(key, {word: value[word] for word in sorted(words) if word in value})
            else:
                self._variable(key, value)

    def _imported(self, name: str) -> dict[str, ModuleType]:
        """A module of the user's that a function imports only when it runs."""
        with suppress(ImportError, ValueError):
            top = name.partition(".")[0]
            spec = None if top in sys.modules else importlib.util.find_spec(top)
            is_users = is_users_file(spec.origin or "") if spec else top in sys.modules and self._is_users(top)
            if is_users:
                return {name: importlib.import_module(name)}
        return {}

    def _module(self, module: ModuleType, words: set[str], above: tuple[ModuleType, ...] = ()) -> str:
        """Of a module of the user's, the variables that the code mentions."""
        is_folder = getattr(module, "__file__", None) is None and any(
            map(is_users_file, getattr(module, "__path__", ()))
        )
        if (is_folder or self._is_users(module.__name__)) and module not in above:
            for name in sorted(words & vars(module).keys()):
                value = vars(module)[name]
                if isinstance(value, ModuleType):
                    self._module(value, words, (*above, module))
                else:
                    self._variable(f"{module.__name__}.{name}", value)
        return module.__name__

    def _class(self, kind: type) -> None:
        self.pieces[kind.__qualname__].append([self.read(base) for base in kind.__bases__])
        for name, value in sorted(vars(kind).items()):
            value = _without_torchs_wrapper(value)
            is_inherited = any(value is _without_torchs_wrapper(getattr(base, name, self)) for base in kind.__bases__)
            is_pythons = name.startswith(("__", "_abc_")) and not isinstance(value, FunctionType)
            if not (is_pythons or (is_inherited and isinstance(value, FunctionType))):
                self._variable(f"{kind.__qualname__}.{name}", value)

    def _object(self, value: Any) -> Any:
        if isinstance(value, partial):
            return [self.read(value.func), self.read(value.args), self.read(value.keywords)]
        if isinstance(value, MethodType):
            return [self.read(value.__func__), self.read(value.__self__)]
        if isinstance(value, property):
            return self.read(value.fget)
        if isinstance(value, cached_property):
            return self.read(value.func)
        if isinstance(value, torch.jit.ScriptFunction):
            return value.code
        if inspect.isbuiltin(value):
            return value.__qualname__
        if wrapped := inspect.getattr_static(value, "__wrapped__", None):  # As by staticmethod and lru_cache.
            return self.read(getattr(value, "__wrapped__", wrapped))
        if isinstance(value, SimpleNamespace | Namespace) or callable(value) or self._is_users(type(value).__module__):
            return [self.read(type(value)), self.read(_attributes(value))]
        return self._foreign_object(value)

    def _foreign_object(self, value: Any) -> Any:
        """A distribution holds the idea's own numbers. A progress bar, a logger or an open file only leads outside."""
        leads_outside = isinstance(value, logging.Logger) or hasattr(type(value), "close")
        if leads_outside or self.foreign_depth == _DEEPEST_IN_FOREIGN_OBJECTS:
            return self.read(type(value))
        self.foreign_depth += 1
        attributes = self.read(_attributes(value))
        self.foreign_depth -= 1
        return [self.read(type(value)), attributes]


def _state_of(value: Any) -> str | None:
    if isinstance(value, int | float | itertools.count):
        return repr(value)
    if isinstance(value, torch.Generator):
        return _array(value.get_state())
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, np.random.RandomState):
        return repr(value.get_state())
    if type(value) is random.Random:
        return repr(value.getstate())
    return None


def _closure(function: FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It is not assigned yet.
            variables[name] = cell.cell_contents
    return variables


def _attributes(instance: Any) -> dict[str, Any]:
    attributes = dict(getattr(instance, "__dict__", {}))
    for name in getattr(type(instance), "__slots__", ()):
        attributes[name] = getattr(instance, name, None)
    if not isinstance(instance, nn.Module):
        return attributes
    own = {
        name: value for name, value in attributes.items() if name not in _MODULE_PLUMBING or name in _MODULE_CONTENTS
    }
    own.pop("_srcaps_description", None)
    return own | {name: list(attributes[name].values()) for name in _MODULE_HOOKS}  # Their keys are serial numbers.


def _array(value: Any) -> str:
    if isinstance(value, pd.Series | pd.DataFrame):
        return checksum(value.to_csv().encode())
    if isinstance(value, Tensor):
        flat = value.detach().cpu().contiguous().flatten()
        return f"{value.dtype} {tuple(value.shape)} {checksum(flat.view(torch.uint8).numpy().tobytes())}"
    content = repr(value.tolist()).encode() if value.dtype.hasobject else value.tobytes()
    return f"{value.dtype} {value.shape} {checksum(content)}"
