"""The user's own Python files, which run only when the setting `code` names them."""

import importlib.util
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from srcaps_lib.base import workbook
from srcaps_lib.base.errors import SettingsError
from srcaps_lib.base.files import digest
from srcaps_lib.base.own_code import explained, is_users_file


@dataclass
class CodeFile:
    path: Path
    module_name: str
    text: bytes  # As it was run, so that workers run the same although the file is edited meanwhile.
    helpers: list[str] = field(default_factory=list)  # The modules of the user's that it imported.


HAVE_RUN: dict[Path, CodeFile] = {}
_ADDED_FOLDERS: set[str] = set()  # To sys.path.


def run_code(names: Sequence[str]) -> None:
    """Runs the files as they are now, with the user's modules that they import, also if the kernel has loaded those."""
    paths = [workbook.resolve(name) for name in names]
    for path in paths:
        if path.suffix != ".py" or not path.is_file():
            raise SettingsError(f"code must name Python files, and {path} is not one.")
    if not paths:
        return

    folders = {str(path.parent) for path in paths}
    for folder in _ADDED_FOLDERS - folders:
        _ADDED_FOLDERS.remove(folder)
        sys.path[:] = [entry for entry in sys.path if entry != folder]
    module_names = [HAVE_RUN[path].module_name if path in HAVE_RUN else _module_name(path) for path in paths]
    set_aside = {name: sys.modules.pop(name) for name in _may_have_been_edited(folders)}
    try:
        for path, module_name in zip(paths, module_names, strict=True):
            execute(CodeFile(path, module_name, path.read_bytes()))
        _check_helpers_are_their_own(paths)
    finally:
        for name, module in set_aside.items():
            sys.modules.setdefault(name, module)


def _users_modules() -> dict[str, Path]:
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    own = {name: Path(file) for name, file in files.items() if isinstance(file, str) and is_users_file(file)}
    return {name: path for name, path in own.items() if path.is_absolute() and not name.startswith("__")}


def _may_have_been_edited(folders: set[str]) -> list[str]:
    helpers = {name for file in HAVE_RUN.values() for name in file.helpers}
    return [
        name for name, path in _users_modules().items() if name in helpers or any(map(path.is_relative_to, folders))
    ]


def _check_helpers_are_their_own(paths: list[Path]) -> None:
    """Python has one module of each name, so a file could get another folder's helper in place of its own."""
    code_names = {HAVE_RUN[path].module_name for path in paths}
    for name, loaded in _users_modules().items():
        for path in paths:
            beside = path.with_name(f"{name}.py")
            if name not in code_names and beside.is_file() and not beside.samefile(loaded):
                raise SettingsError(f"{beside} and {loaded} are both called {name}, so only one loads. Rename one.")


def execute(file: CodeFile) -> None:
    if str(file.path.parent) not in sys.path:
        sys.path.append(str(file.path.parent))  # Last, so that it hides no installed package.
        _ADDED_FOLDERS.add(str(file.path.parent))
    importlib.invalidate_caches()
    module = ModuleType(file.module_name)
    module.__file__ = str(file.path)
    sys.modules[file.module_name] = module
    before = set(sys.modules)
    try:
        with explained(f"{file.path.name} cannot be run"):
            exec(compile(file.text, str(file.path), "exec"), vars(module))
    finally:
        file.helpers = [name for name in _users_modules() if name not in before]
        HAVE_RUN[file.path] = file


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
