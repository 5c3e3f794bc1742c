"""One fingerprint of all that a recipe's code reaches, and a fresh copy of that code for each run."""

import copy
import inspect
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from srcaps_lib import files
from srcaps_lib.entries import definition_of
from srcaps_lib.workbook.own_code.reach import SHARED, Reach, Variable, leads_outside
from srcaps_lib.workbook.own_code.registries import REGISTRIES
from srcaps_lib.workbook.storage import digest

Parts = dict[str, Any]  # Functions, classes or objects, by what a message calls them: "loss mine".
Pieces = dict[str, str]  # A hash for each function, variable or file, by what a message calls it.


@dataclass(frozen=True)
class Fingerprint:
    parts: dict[str, Pieces]  # With the environment variables that each part names.
    files: dict[Path, tuple[int, int]]  # Those that it names, with their sizes and times.
    modules: tuple[str, ...]

    @property
    def pieces(self) -> Pieces:
        return {f"{name} of the {part}": found for part, own in self.parts.items() for name, found in own.items()}


def _reach_of(start: Any) -> Reach:
    package = str(definition_of(start).__module__).partition(".")[0]
    reach = Reach(own_package=None if package in ("torch", "builtins") else package)
    reach.pieces["what was registered"].append(reach.read(start))
    return reach


def fingerprint(parts: Parts, arguments: Any = ()) -> Fingerprint:
    """`arguments` are the keywords that the code will get, which may name files too."""
    given = Reach()
    given.read(arguments)
    hashes, files_named, modules = {}, set(), set[str]()
    for part, start in parts.items():
        reach = _reach_of(start)
        texts = reach.texts | given.texts
        hashes[part] = reach.hashes
        if texts & {"environ", "getenv"}:
            names = sorted(texts & os.environ.keys())
            hashes[part] |= {f"the environment variable {name}": digest(os.environ[name], 8) for name in names}
        beside = [os.path.dirname(file) for file in reach.modules.values() if file and "__file__" in texts]
        files_named |= _files_among(texts, beside)
        modules.update(reach.modules)
    times = {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(files_named)}
    return Fingerprint(hashes, times, tuple(sorted(modules)))


def _files_among(texts: set[str], code_folders: list[str]) -> set[Path]:
    """A text may be a whole path, or a name within another text's folder. A run's folder stands for its weights."""

    def within(folders: Iterable[str], names: Iterable[str]) -> set[str]:
        return {os.path.join(folder, os.path.expanduser(name)) for folder in folders for name in names if name}

    named = within({os.getcwd(), str(files.root()), *code_folders}, texts)
    named |= within(filter(os.path.isdir, named), [*texts, "weights.safetensors"])
    return {Path(path).resolve() for path in named if os.path.isfile(path) and not path.endswith(".py")}


@contextmanager
def fresh_copy(parts: Parts) -> Iterator[None]:
    """Within it, the code works on copies of its globals, closures and class attributes, as in a new process."""
    variables = [place for start in parts.values() for place in _reach_of(start).variables]
    starts = list(map(id, parts.values()))
    variables += [(each, name) for each in REGISTRIES.values() for name, entry in each.items() if id(entry) in starts]
    originals = [(place, _value_at(place)) for place in variables]
    copies: dict[int, Any] = {id(each): each for each in SHARED}  # One memo, so that what was one object stays one.
    try:
        for place, value in originals:
            known = len(copies)
            try:
                _assign(place, value if leads_outside(value) else _copied(value, copies))
            except Exception:  # A rehearsal refuses code that changes something which cannot be copied.
                for half_made in list(copies)[known:]:
                    del copies[half_made]
        yield
    finally:
        for place, value in originals:
            _assign(place, value)


def _copied(value: Any, copies: dict[int, Any]) -> Any:
    if inspect.isbuiltin(value) and not isinstance(value.__self__, ModuleType | None):  # Such as `log.append`.
        return getattr(copy.deepcopy(value.__self__, copies), value.__name__)
    return value if inspect.isroutine(value) and not inspect.ismethod(value) else copy.deepcopy(value, copies)


def _value_at(place: Variable) -> Any:
    owner, name = place
    if isinstance(owner, dict):
        return owner.get(name)
    return vars(owner)[name] if isinstance(owner, type) else getattr(owner, name, None)


def _assign(place: Variable, value: Any) -> None:
    owner, name = place
    if _value_at(place) is value:
        return
    if isinstance(owner, dict):
        owner[name] = value
    else:
        setattr(owner, name, value)
