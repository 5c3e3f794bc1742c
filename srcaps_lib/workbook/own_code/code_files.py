"""The user's own Python files, which run only when the setting `code` names them."""

import importlib.util
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from srcaps_lib import files
from srcaps_lib.errors import SettingsError
from srcaps_lib.workbook.own_code.basicsr import basicsr_imports
from srcaps_lib.workbook.own_code.faults import explained, is_users_file
from srcaps_lib.workbook.own_code.registries import REGISTRIES, Entry
from srcaps_lib.workbook.storage import digest


@dataclass
class CodeFile:
    path: Path
    text: bytes  # As it was run, so that workers run the same although the file is edited meanwhile.
    modules: list[str] = field(default_factory=list)  # Its own, and those of the user's that it imported.
    entries: dict[Entry, Any] = field(default_factory=dict)  # What it registered.


HAVE_RUN: dict[Path, CodeFile] = {}
_ADDED_FOLDERS: set[Path] = set()  # To sys.path.


def run_code(names: Sequence[str]) -> None:
    paths = [files.resolve(name) for name in names]
    for path in paths:
        if path.suffix != ".py" or not path.is_file():
            raise SettingsError(f"code must name Python files, and {path} is not one.")
    if paths:
        run_files([CodeFile(path, path.read_bytes()) for path in paths])


def run_files(code_files: list[CodeFile]) -> None:
    """With the user's modules that they import, as those are now. Each folder gets its own module of each name."""
    folders = {file.path.parent for file in code_files}
    earlier = [name for file in HAVE_RUN.values() for name in file.modules]
    earlier += [
        name for name, module in sys.modules.items() if not module and any(_has(each, name) for each in folders)
    ]
    earlier += [name for name, place in _users_modules().items() if any(map(place.is_relative_to, folders))]
    set_aside = {name: sys.modules.pop(name) for name in dict.fromkeys(earlier) if name in sys.modules}
    sys.path[:] = [entry for entry in sys.path if Path(entry) not in _ADDED_FOLDERS]
    _ADDED_FOLDERS.update(folder for folder in folders if str(folder) not in sys.path)
    own: dict[Path, dict[str, ModuleType]] = defaultdict(dict)
    try:
        for file in code_files:
            folder = file.path.parent
            for name in _anothers_modules(folder):
                set_aside.setdefault(name, sys.modules.pop(name))
            sys.modules.update(own[folder])
            _execute(file)
            own[folder] |= {name: sys.modules[name] for name in file.modules if _has(folder, name)}
            for name in _anothers_modules(folder):
                raise SettingsError(f"{file.path} got {name} from {_users_modules()[name]}, not its own. Rename one.")
    finally:
        for name, module in set_aside.items():
            if module is not None:
                sys.modules.setdefault(name, module)
    for name in {name for modules in own.values() for name in modules}:
        if sum(_has(folder, name) for folder in folders) > 1:
            sys.modules[name] = None  # type: ignore[assignment]  # An import inside a function could mean either.


def _has(folder: Path, module_name: str) -> bool:
    top = module_name.partition(".")[0]
    return (folder / f"{top}.py").is_file() or any((folder / top).rglob("*.py"))


def _users_modules() -> dict[str, Path]:
    """Where each lies. A package without __init__.py has only a folder."""
    found = {}
    for name, module in list(sys.modules.items()):
        facts = getattr(module, "__dict__", {})
        with suppress(KeyError, TypeError):  # Its parent is set aside, or it only poses as a module.
            place = facts.get("__file__") or next(iter(facts.get("__path__", ())), "")
            if Path(place).is_absolute() and is_users_file(place) and not name.startswith(("__", "srcaps_lib")):
                found[name] = Path(place)
    return found


def _anothers_modules(folder: Path) -> list[str]:
    """Those that are loaded under a name that `folder` has too."""
    return [
        name
        for name, place in _users_modules().items()
        if _has(folder, name) and not place.resolve().is_relative_to((folder / name.partition(".")[0]).resolve())
        if place.resolve() != (folder / f"{name}.py").resolve()
    ]


def _execute(file: CodeFile) -> None:
    folder, search_path = str(file.path.parent), list(sys.path)
    installed = [entry for entry in search_path if not is_users_file(entry)]
    sys.path[:] = [*installed, folder, *search_path]  # So that it hides no installed package.
    importlib.invalidate_caches()
    module = ModuleType(_module_name(file.path))
    module.__file__ = str(file.path)
    modules_before = set(sys.modules) - {module.__name__}
    entries_before = _entries()
    sys.modules[module.__name__] = module
    try:
        with explained(f"{file.path.name} cannot be run"), basicsr_imports():
            exec(compile(file.text, str(file.path), "exec", dont_inherit=True), vars(module))
    finally:
        file.modules = [name for name in _users_modules() if name not in modules_before]
        file.entries = {key: entry for key, entry in _entries().items() if entries_before.get(key) is not entry}
        for loaded in map(sys.modules.get, file.modules):
            if loaded and hasattr(loaded, "__path__"):  # Without __init__.py, a package would follow sys.path.
                loaded.__path__ = list(loaded.__path__)
        HAVE_RUN.pop(file.path, None)
        HAVE_RUN[file.path] = file
        added = [entry for entry in sys.path if entry not in search_path]  # They stay, for imports inside functions.
        sys.path[:] = dict.fromkeys([*search_path, *added])


def _entries() -> dict[Entry, Any]:
    return {(kind, name): entry for kind, registry in REGISTRIES.items() for name, entry in registry.items()}


def _module_name(path: Path) -> str:
    """The file's own, so that `my_idea.MyOptimizer` can be imported, unless another module has that name."""
    try:
        spec = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
        is_taken = spec is not None and spec.origin is not None and not is_users_file(spec.origin)
    except ValueError:  # An earlier file of this name.
        is_taken = False
    if is_taken or path.stem in sys.stdlib_module_names or not path.stem.isidentifier():
        return f"users_code_{digest(path.stem)}"
    return path.stem
