"""All the code and values that some function, class or object reaches, whoever wrote them.

Installed packages count by name alone, but for the one that the starting point itself comes from.
"""

import dis
import gc
import importlib.util
import inspect
import io
import logging
import os
import random
import re
import sys
from argparse import Namespace
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import cached_property, lru_cache, partial
from importlib.machinery import PathFinder
from pathlib import Path, PurePath
from re import Pattern
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from srcaps_lib.workbook.own_code.faults import is_users_file
from srcaps_lib.workbook.own_code.registries import REGISTRIES
from srcaps_lib.workbook.own_code.sources import codes_in, file_hash, source_hash
from srcaps_lib.workbook.storage import checksum, digest

_SPELT_OUT = (
    *(type(None), int, float, complex, bytes, range, slice, Enum, Decimal, Fraction, Pattern),
    *(np.generic, np.dtype, torch.dtype),
)
# These parts of the library keep records, or are checked against the rest, so an edit to them changes no weights.
_BOOKKEEPING = tuple(
    f"srcaps_lib.{name}"
    for name in (
        *("api", "errors", "files", "notebook", "report", "upscale", "workbook.hardware", "workbook.own_code"),
        *("workbook.runs", "workbook.settings", "workbook.speed", "workbook.storage"),
    )
)
_DEEPEST_IN_FOREIGN_OBJECTS = 2
_MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks")
_MODULE_CONTENTS = ("training", "_parameters", "_buffers", "_modules")
_MODULE_PLUMBING = {*vars(nn.Module()), "_compiled_call_impl", "_srcaps_description"} - set(_MODULE_CONTENTS)

# Every run has these in common. Training seeds the generators, and a recipe names its own entries.
SHARED = (os.environ, random._inst, np.random.mtrand._rand, torch.default_generator, *REGISTRIES.values())  # type: ignore[attr-defined]

Variable = tuple[Any, str]  # A dict and a key, or any other object and an attribute.


def leads_outside(value: Any) -> bool:
    """A progress bar, a logger or an open file holds nothing of the idea's own."""
    has_close = hasattr(type(value), "close") and not inspect.isgenerator(value)
    return isinstance(value, logging.Logger | io.IOBase) or (has_close and not callable(value))


@lru_cache(4096)
def _names_in(code: CodeType) -> tuple[list[str], set[str], list[str], list[str]]:
    """The globals that it uses, every name and text in it, the modules that it imports, and its texts in order."""
    operations = [each for inner in codes_in(code) for each in dis.get_instructions(inner)]
    used = {each.argval for each in operations if each.opname.endswith(("_GLOBAL", "LOAD_NAME"))}
    values = [part for each in operations for part in (each.argval if type(each.argval) is tuple else [each.argval])]
    imported = [each.argval for each in operations if each.opname == "IMPORT_NAME"]
    constants = [each.argval for each in operations if each.opname.endswith("_CONST")]
    texts = [part for each in constants for part in (each if type(each) is tuple else [each]) if isinstance(part, str)]
    return sorted(used), {value for value in values if isinstance(value, str)}, imported, texts


class Reach:
    """Follows references. `read` gives something that JSON can hold, and notes what has a name in `pieces`."""

    def __init__(self, own_package: str | None = None) -> None:
        self.own_package = own_package
        self.pieces: dict[str, list[Any]] = defaultdict(list)
        self.variables: list[Variable] = []  # Those that outlive a run: globals, closures, defaults, class attributes.
        self.places: set[tuple[int, str]] = set()
        self.noted: set[tuple[Any, str, str]] = set()
        self.words: set[str] = set()  # Every name and text in the code.
        self.texts: list[str] = []  # Any of them may name a file, an environment variable, an entry or a function.
        self.looked_into: dict[int, tuple[str, dict[str, Any]]] = {}  # Registries and modules, with their names.
        self.caches: list[Any] = []  # Functions that remember their results.
        self.modules: dict[str, Any] = {}  # The file of each that it has followed.
        self.foreign_depth = 0
        self.seen: dict[int, Any] = {id(each): each for each in SHARED}  # Kept, so that no other object gets the id.

    @property
    def hashes(self) -> dict[str, str]:
        """The values themselves may be private."""
        return {name: digest(readings, 8) for name, readings in self.pieces.items()}

    def read(self, value: Any) -> Any:
        if isinstance(value, _SPELT_OUT):
            return repr(value)
        if isinstance(value, str | PurePath):
            self.texts.append(str(value))
            return repr(value)
        if isinstance(value, tuple):  # Python shares equal ones, so meeting one again says nothing.
            return [self.read(item) for item in value]
        if isinstance(value, FunctionType | type):
            return self._definition(value)
        if id(value) in self.seen:
            return "again"
        self.seen[id(value)] = value
        if isinstance(value, Tensor | np.ndarray | pd.Series | pd.DataFrame):
            return self.array(value)
        if isinstance(value, Mapping):
            return [[self.read(key), self.read(item)] for key, item in value.items()]
        if isinstance(value, list | deque):
            return [self.read(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(digest(self.read(item)) for item in value)
        if isinstance(value, ModuleType):
            return self._module(value, {name for name in vars(value) if not name.startswith("__")})
        return self._object(value)

    def follow_texts(self) -> None:
        """To what they name, as in `build_loss("l1+mine")`, `getattr(helpers, kind)` and `import_module("model")`."""
        known = 0
        while known < len(self.texts):
            known, names = len(self.texts), {part.strip() for text in self.texts for part in re.split("[+*]", text)}
            for owner, members in list(self.looked_into.values()):
                for name in sorted(names & members.keys()):
                    self._variable(f"{owner}[{name!r}]", members[name], (members, name))
        if self.words & {"import_module", "__import__"}:
            for top in sorted({text.partition(".")[0] for text in self.texts if text.partition(".")[0].isidentifier()}):
                if sources := _users_sources(top):
                    self.pieces[f"the package {top}"].append(list(map(file_hash, sources)))
                    self.modules |= {name: None for name in sys.modules if name.partition(".")[0] == top}

    def array(self, value: Any) -> Any:
        if isinstance(value, pd.Series | pd.DataFrame):
            return checksum(value.to_csv().encode())
        if isinstance(value, Tensor):
            flat = value.detach().cpu().to_dense().resolve_conj().flatten().clone(memory_format=torch.contiguous_format)
            return f"{value.dtype} {tuple(value.shape)} {checksum(flat.view(torch.uint8).numpy().tobytes())}"
        content = repr(value.tolist()).encode() if value.dtype.hasobject else value.tobytes()
        return f"{value.dtype} {value.shape} {checksum(content)}"

    def iterator(self, value: Iterator[Any]) -> Any:
        """Python does not show where one stands, but does show what it holds."""
        return [re.sub(" at 0x.*", "", repr(value)), self.read(gc.get_referents(value))]

    def attributes(self, instance: Any) -> dict[str, Any]:
        found = dict(getattr(instance, "__dict__", {}))
        for kind in type(instance).__mro__:
            slots = (name for name, member in vars(kind).items() if inspect.ismemberdescriptor(member))
            found |= {name: getattr(instance, name, None) for name in slots if "__slots__" in vars(kind)}
        if not isinstance(instance, nn.Module):
            return found
        hooks = {name: list(found[name].values()) for name in _MODULE_HOOKS}  # Their keys are serial numbers.
        return {name: value for name, value in found.items() if name not in _MODULE_PLUMBING} | hooks

    def _follows(self, module_name: Any) -> bool:
        package = str(module_name).partition(".")[0]
        file = getattr(sys.modules.get(module_name), "__file__", None)
        if package == "srcaps_lib":
            follows = not module_name.startswith(_BOOKKEEPING)
        elif package in ("__main__", self.own_package) or sys.modules.get(module_name) is None:
            follows = True
        else:
            follows = isinstance(file, str) and is_users_file(file)
        if follows:
            self.modules[module_name] = file
        return follows

    def _variable(self, name: str, value: Any, place: Variable, words: Collection[str] = ()) -> None:
        """`words` are those of the code that uses it. Of a module or a registry, only what it mentions counts."""
        if isinstance(value, ModuleType):
            self._module(value, words)
            if "getattr" in words and self._follows(value.__name__):
                self.looked_into[id(value)] = name, vars(value)
            self._note(name, value.__name__ if not self._follows(value.__name__) else "", place[0])
        elif any(value is registry for registry in REGISTRIES.values()):
            self.looked_into[id(value)] = name, value
            for word in sorted(value.keys() & set(words)):
                self._variable(f"{name}[{word!r}]", value[word], (value, word))
        elif (id(place[0]), place[1]) not in self.places:
            self.places.add((id(place[0]), place[1]))
            self.variables.append(place)
            self._note(name, self.read(value), place[0])

    def _note(self, name: str, reading: Any, owner: Any) -> None:
        """One more use of a global is no change to it. In a worker, one module's globals may be several dicts."""
        module = owner.get("__name__") if isinstance(owner, dict) else None
        if not module or (module, name, repr(reading)) not in self.noted:
            self.noted.add((module, name, repr(reading)))
            self.pieces[name].append(reading)

    def _definition(self, value: Any) -> Any:
        is_function = isinstance(value, FunctionType)
        # A wrapper takes the module's name of the function that it wraps, so a function's globals tell better.
        module_name = value.__globals__.get("__name__") if is_function else value.__module__
        follows = self._follows(module_name)
        if id(value) not in self.seen:
            self.seen[id(value)] = value
            if follows:
                (self._function if is_function else self._class)(value)
            elif is_function:  # A decorator's or a factory's result may hold a function that counts.
                for cell in _closure(value).values():
                    if isinstance(cell.cell_contents, FunctionType):
                        self.read(cell.cell_contents)
        return value.__qualname__ if follows else f"{str(module_name).partition('.')[0]} {value.__qualname__}"

    def _function(self, function: FunctionType) -> None:
        name, namespace = function.__qualname__, function.__globals__
        used, words, imported, texts = _names_in(function.__code__)
        self.words |= words
        self.texts += texts
        if "globals" in used:
            self.looked_into[id(namespace)] = "globals()", namespace
        self.pieces[name].append(source_hash(function.__code__))
        for defaults in ("__defaults__", "__kwdefaults__"):
            self._variable(name, getattr(function, defaults), (function, defaults))
        for key in used:
            if key in namespace and not key.startswith("__"):
                self._variable(key, namespace[key], (namespace, key), words)
        for key, cell in _closure(function).items():
            self._variable(key, cell.cell_contents, (cell, "cell_contents"), words)
        for key, value in vars(function).items():
            if not key.startswith("__"):
                self._variable(f"{name}.{key}", value, (function, key))
        for module in imported:
            self._import(module, namespace.get("__package__"), words)

    def _import(self, name: str, package: str | None, words: set[str]) -> None:
        """A module that a function imports only when it runs. The import may be relative, and may name submodules."""
        above = (package or "").split(".")
        for full in (name, *(".".join([*above[:end], name]).strip(".") for end in range(len(above), 0, -1))):
            with suppress(ImportError, ValueError):
                top = importlib.util.find_spec(full.partition(".")[0])
                places = [top.origin or next(iter(top.submodule_search_locations or ()), "")] if top else []
                if top and (top.name == "srcaps_lib" or (places[0] != "built-in" and is_users_file(places[0]))):
                    __import__(full, fromlist=sorted(filter(str.isidentifier, words)))
                    self._module(sys.modules[full], words)

    def _module(self, module: ModuleType, words: Collection[str], above: tuple[ModuleType, ...] = ()) -> str:
        is_folder = not getattr(module, "__file__", None) and any(map(is_users_file, getattr(module, "__path__", ())))
        if (is_folder or self._follows(module.__name__)) and module not in above:
            for name in sorted(vars(module).keys() & set(words)):
                value = vars(module)[name]
                if isinstance(value, ModuleType):
                    self._module(value, words, (*above, module))
                elif not name.startswith("__"):
                    self._variable(f"{module.__name__.rpartition('.')[2]}.{name}", value, (module, name), words)
        return module.__name__

    def _class(self, kind: type) -> None:
        self.pieces[kind.__qualname__].append([self.read(base) for base in kind.__bases__])
        for name, value in sorted(vars(kind).items()):
            value = _without_torchs_wrapper(value)
            is_inherited = any(value is _without_torchs_wrapper(getattr(base, name, self)) for base in kind.__bases__)
            is_pythons = name.startswith(("__", "_abc_")) and not isinstance(value, FunctionType)
            if not (is_pythons or (is_inherited and isinstance(value, FunctionType))):
                self._variable(f"{kind.__qualname__}.{name}", value, (kind, name))

    def _object(self, value: Any) -> Any:
        if inspect.getattr_static(value, "cache_clear", None) and self._follows(getattr(value, "__module__", None)):
            self.caches.append(value)
        if (inside := _wrapped_by(value)) is not None:
            return self.read(inside)
        if leads_outside(value):
            return self.read(type(value))
        if callable(value) or isinstance(value, SimpleNamespace | Namespace) or self._follows(type(value).__module__):
            for name, attribute in self.attributes(value).items():
                self.pieces[f"{type(value).__name__}.{name}"].append(self.read(attribute))
            return self.read(type(value))
        if isinstance(value, Iterator):
            return self.iterator(value)
        if self.foreign_depth == _DEEPEST_IN_FOREIGN_OBJECTS:
            return self.read(type(value))
        self.foreign_depth += 1  # A distribution or an optimiser holds the idea's own numbers.
        attributes = self.read(self.attributes(value))
        self.foreign_depth -= 1
        return [self.read(type(value)), attributes]


def _users_sources(top: str) -> list[Path]:
    """The files of a package or a module, without running them."""
    spec = PathFinder.find_spec(top)
    if spec is None or top == "srcaps_lib":
        return []
    own = [Path(place) for place in spec.submodule_search_locations or [str(spec.origin)] if is_users_file(place)]
    return sorted(path for place in own for path in (place.rglob("*.py") if place.is_dir() else [place]))


def _wrapped_by(value: Any) -> Any:
    """What stands for an object whose attributes say too little, or too much. None for any other."""
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if inspect.isbuiltin(value):
        return value.__qualname__, None if isinstance(value.__self__, ModuleType) else value.__self__
    if isinstance(value, property):
        return value.fget
    if isinstance(value, cached_property):
        return value.func
    if isinstance(value, torch.jit.ScriptFunction | torch.jit.ScriptModule):
        return value.code, value.state_dict() if isinstance(value, nn.Module) else None
    if isinstance(value, nn.Module):  # A compiled one holds a memory address.
        return value._modules.get("_orig_mod")
    if type(value).__module__.startswith("triton."):  # A kernel holds all its globals.
        return getattr(value, "fn", None)
    if isinstance(value, torch.Generator | np.random.RandomState):
        return value.get_state()
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if type(value) is random.Random:
        return value.getstate()
    if inspect.getattr_static(value, "__wrapped__", None):  # As by staticmethod and lru_cache.
        return getattr(value, "__wrapped__", None)
    return None


def _closure(function: FunctionType) -> dict[str, CellType]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell for name, cell in cells if gc.get_referents(cell)}  # An empty one is not assigned yet.


def _without_torchs_wrapper(value: Any) -> Any:
    """torch wraps the `step` of an optimiser's class when its first instance is made."""
    while isinstance(value, FunctionType) and getattr(value, "hooked", False) and hasattr(value, "__wrapped__"):
        value = value.__wrapped__
    return value
