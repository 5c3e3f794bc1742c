"""The user's own Python files, which run only when the setting `code` names them."""

import importlib.util
import sys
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


def run_code(typed: str) -> None:
    """Runs the file as it is now, and the user's modules that it imports, also in a kernel that ran them before."""
    path = workbook.resolve(typed)
    if path.suffix != ".py" or not path.is_file():
        raise SettingsError(f"code must name Python files, and {path} is not one.")
    earlier = HAVE_RUN.get(path)
    for name in earlier.helpers if earlier else ():
        sys.modules.pop(name, None)
    execute(CodeFile(path, earlier.module_name if earlier else _module_name(path), path.read_bytes()))


def execute(file: CodeFile) -> None:
    if str(file.path.parent) not in sys.path:
        sys.path.append(str(file.path.parent))  # Last, so that it hides no installed package.
    importlib.invalidate_caches()
    module = ModuleType(file.module_name)
    module.__file__ = str(file.path)
    sys.modules[file.module_name] = module
    before = set(sys.modules)
    try:
        with explained(f"{file.path.name} cannot be run"):
            exec(compile(file.text, str(file.path), "exec"), vars(module))
    finally:
        new_files = {name: getattr(sys.modules[name], "__file__", None) for name in set(sys.modules) - before}
        file.helpers = [
            name for name, path in new_files.items() if path and Path(path).is_absolute() and is_users_file(path)
        ]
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
