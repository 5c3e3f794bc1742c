"""The user's own Python files, which run only when the setting `code` names them."""

import importlib.util
import pkgutil
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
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
    added_folders: list[Path] = field(default_factory=list)  # Those that it put on sys.path.
    entries: dict[Entry, Any] = field(default_factory=dict)  # What it registered.

    def home_of(self, module_name: str) -> Path | None:
        return next((each for each in (self.path.parent, *self.added_folders) if _has(each, module_name)), None)


HAVE_RUN: dict[Path, CodeFile] = {}
_ADDED_FOLDERS: set[Path] = set()  # To sys.path.
_BARRED: set[str] = set()  # Names of modules that cannot be imported, since two folders have them.


def run_code(names: Sequence[str]) -> None:
    paths = [files.resolve(name) for name in names]
    for path in paths:
        if path.suffix != ".py" or not path.is_file():
            raise SettingsError(f"code must name Python files, and {path} is not one.")
    if paths:
        run_files([CodeFile(path, path.read_bytes()) for path in paths])


def run_files(code_files: list[CodeFile]) -> None:
    """With the user's modules that they import, as those are now. Each folder gets its own module of each name."""
    set_aside = {name: sys.modules.pop(name) for name in _loaded_earlier(code_files)}
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() not in _ADDED_FOLDERS]
    beside: dict[Path, dict[str, ModuleType]] = defaultdict(dict)  # Files of one folder share these.
    try:
        for file in code_files:
            folder = file.path.parent
            for name in _anothers_modules(file):
                set_aside.setdefault(name, sys.modules.pop(name))
            sys.modules.update(beside[folder])
            _execute(file)
            for name in _anothers_modules(file):
                raise SettingsError(f"{file.path} got {name} from {_users_modules()[name]}, not its own. Rename one.")
            for name in file.modules:
                if _has(folder, name):
                    beside[folder][name] = sys.modules[name]
                elif file.home_of(name):  # The next file may add another checkout.
                    set_aside[name] = sys.modules.pop(name)
    finally:
        for name, module in set_aside.items():
            if module is not None:
                sys.modules.setdefault(name, module)
    _prepare_later_imports(code_files)


def _loaded_earlier(code_files: list[CodeFile]) -> set[str]:
    """By an earlier call or from these files' folders, and the names that an earlier call has barred."""
    folders = {file.path.parent for file in code_files} | _ADDED_FOLDERS
    names = {name for file in HAVE_RUN.values() for name in file.modules}
    names |= {name for name, place in _users_modules().items() if any(map(place.is_relative_to, folders))}
    return (names | _BARRED) & sys.modules.keys()


def _prepare_later_imports(code_files: list[CodeFile]) -> None:
    """Those inside functions. They find these files' folders, and fail for a name that could mean two of them."""
    folders = dict.fromkeys(each for file in code_files for each in (file.path.parent, *file.added_folders))
    missing = [folder for folder in folders if str(folder) not in sys.path]
    sys.path += map(str, missing)
    _ADDED_FOLDERS.update(missing)
    for name in {name for file in code_files for name in _anothers_modules(file)}:
        del sys.modules[name]
    names = {found.name for found in pkgutil.iter_modules(map(str, folders))}
    names |= {name for file in code_files for name in file.modules}
    ambiguous = [name for name in names if len({file.home_of(name) for file in code_files} - {None}) > 1]
    _BARRED.clear()
    _BARRED.update(name for name in ambiguous if not _is_installed(name.partition(".")[0]))
    sys.modules.update(dict.fromkeys(_BARRED))  # type: ignore[arg-type]


def _is_installed(name: str) -> bool:
    installed = [entry for entry in sys.path if not is_users_file(entry)]
    return name in (*sys.stdlib_module_names, "srcaps_lib") or PathFinder.find_spec(name, installed) is not None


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


def _anothers_modules(file: CodeFile) -> list[str]:
    """Those that are loaded from elsewhere, under a name that the file's own folders have too."""

    def is_its_own(name: str, place: Path) -> bool:
        homes = (folder / name.partition(".")[0] for folder in (file.path.parent, *file.added_folders))
        return any(place.is_relative_to(home.resolve()) or place == home.with_suffix(".py").resolve() for home in homes)

    loaded = _users_modules().items()
    return [name for name, place in loaded if file.home_of(name) and not is_its_own(name, place.resolve())]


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
        file.added_folders = [Path(entry).resolve() for entry in sys.path if entry not in (folder, *search_path)]
        sys.path[:] = search_path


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
