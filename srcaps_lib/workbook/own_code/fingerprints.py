"""One fingerprint of all that a recipe's code reaches, and a fresh copy of that code for each run."""

import copy
import glob
import inspect
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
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

_DEEPEST_PATH = 4  # Folders, each named by a text of its own.


@dataclass(frozen=True)
class Fingerprint:
    parts: dict[str, Pieces]  # With the environment variables that each part names.
    files: dict[Path, tuple[int, int]]  # Those that it names, with their sizes and times.
    modules: tuple[str, ...]

    @property
    def pieces(self) -> Pieces:
        return {f"{name} of the {part}": found for part, own in self.parts.items() for name, found in own.items()}


def _reach_of(start: Any, given_texts: Iterable[str] = ()) -> Reach:
    package = str(definition_of(start).__module__).partition(".")[0]
    reach = Reach(own_package=None if package in ("torch", "builtins") else package)
    reach.pieces["what was registered"].append(reach.read(start))
    reach.texts += given_texts
    reach.follow_texts()
    return reach


def fingerprint(parts: Parts, arguments: Any = ()) -> Fingerprint:
    """`arguments` are the keywords that the code will get, which may name files too."""
    given = Reach()
    given.read(arguments)
    hashes, files_named, modules = {}, set(), set[str]()
    for part, start in parts.items():
        reach = _reach_of(start, given.texts)
        hashes[part] = reach.hashes
        if reach.words & {"environ", "getenv"}:
            names = sorted(os.environ.keys() & reach.texts)
            reach.texts += [os.environ[name] for name in names]
            hashes[part] |= {f"the environment variable {name}": digest(os.environ[name], 8) for name in names}
        beside = [os.path.dirname(file) for file in reach.modules.values() if file and "__file__" in reach.words]
        files_named |= _files_among(reach.texts, _patterns_of(reach), beside)
        modules.update(reach.modules)
    times = {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(files_named)}
    return Fingerprint(hashes, times, tuple(sorted(modules)))


def _patterns_of(reach: Reach) -> set[str]:
    """Of files that it finds by listing a folder, or whose names it puts together, as in f"kernel_x{scale}.npy"."""
    if reach.words & {"write", "write_text", "write_bytes", "save", "savefig", "save_image", "imwrite", "dump"}:
        return set()  # Or what one run wrote would be the next one's input.
    patterns = {text for text in reach.texts if "*" in text and reach.words & {"glob", "rglob"}}
    patterns |= {"*"} if reach.words & {"iterdir", "listdir", "scandir"} else set()
    halves = ((start, end) for start, end in pairwise(reach.texts) if start and re.search(r"\.\w+$", end))
    return patterns | {f"{glob.escape(start)}*{glob.escape(end)}" for start, end in halves}


def _files_among(texts: list[str], patterns: set[str], code_folders: list[str]) -> set[Path]:
    """A text may be a whole path, or a name within another text's folder. A run's folder stands for its weights."""

    def within(folders: Iterable[str], names: Iterable[str]) -> set[str]:
        return {os.path.join(folder, os.path.expanduser(name)) for folder in folders for name in names if name}

    starts, names = {os.getcwd(), str(files.root()), *code_folders}, {text for text in texts if text.strip("./")}
    named = within(starts, {*names, ".."} & set(texts))
    for _ in range(_DEEPEST_PATH):
        named |= within(filter(os.path.isdir, named), [*names, "weights.safetensors"])
    searched = within(map(glob.escape, filter(os.path.isdir, named)), patterns)
    searched |= within(map(glob.escape, starts), [pattern for pattern in patterns if not pattern.startswith("*")])
    named.update(path for pattern in searched if "\0" not in pattern for path in glob.glob(pattern))
    return {Path(path).resolve() for path in named if os.path.isfile(path) and not path.endswith(".py")}


@contextmanager
def fresh_copy(parts: Parts) -> Iterator[None]:
    """Within it, the code works on copies of its globals, closures and class attributes, as in a new process."""
    reaches = list(map(_reach_of, parts.values()))
    variables = [place for reach in reaches for place in reach.variables]
    _empty_caches(reaches)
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
        _empty_caches(reaches)


def _empty_caches(reaches: list[Reach]) -> None:
    for reach in reaches:
        for function in reach.caches:
            function.cache_clear()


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
