"""A function's source without comments, docstrings, annotations or layout, which is the same under every Python.

A file may have been edited since it was loaded, so its text counts only if it compiles to the function in memory.
Otherwise, and where there is no text, the function's instructions stand in for it.
"""

import ast
import linecache
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import Any

from srcaps_lib.workbook.storage import digest

_WITHOUT_EFFECT = ("annotation", "returns", "kind")

# A hash of the source for each hash of instructions. Workers get it, since they cannot see a notebook's cells.
KNOWN_SOURCES: dict[str, str] = {}


def source_hash(code: CodeType) -> str:
    """Of its arguments' names and its body. Its defaults are values, and its decorators are functions of their own."""
    key = _instructions_hash(code)
    if key not in KNOWN_SOURCES and (found := _definitions(code.co_filename, _text_of(code.co_filename)).get(key)):
        arguments = [node.arg for node in ast.walk(found.args) if isinstance(node, ast.arg)]
        KNOWN_SOURCES[key] = digest([arguments, _meaning(found.body)])
    return KNOWN_SOURCES.get(key, key)


def file_hash(path: Path) -> str:
    return digest(_meaning(_parsed(_text_of(str(path)))))


def edited_since_loading(module_names: Iterable[str]) -> list[Path]:
    """The files that say something else than when a study first met their modules."""
    edited = []
    for module in filter(None, map(sys.modules.get, module_names)):
        spec = getattr(module, "__spec__", None)
        if spec and spec.has_location and (text := _text_of(spec.origin)):
            loaded = vars(spec).setdefault("text_as_loaded", text)  # A reload gives the module a new spec.
            if text != loaded and _meaning(_parsed(text)) != _meaning(_parsed(loaded)):
                edited.append(Path(spec.origin))
    return edited


def _text_of(file: str) -> str:
    linecache.checkcache(file)
    return "".join(linecache.getlines(file))


def _parsed(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError:  # It is being edited.
        return ast.Module([], [])


def _instructions_hash(code: CodeType) -> str:
    def constant(value: Any) -> Any:
        if isinstance(value, CodeType):
            return _instructions_hash(value)
        return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)

    names = code.co_name, code.co_names, code.co_varnames, code.co_freevars, code.co_argcount, code.co_kwonlyargcount
    return digest([code.co_code.hex(), code.co_exceptiontable.hex(), names, list(map(constant, code.co_consts))])


@lru_cache(256)
def _definitions(file: str, text: str) -> dict[str, Any]:
    """The functions in a text, by the hashes of their instructions."""
    tree = _parsed(text)
    by_place = defaultdict(list)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            by_place[node.decorator_list[0].lineno if node.decorator_list else node.lineno, node.name].append(node)
        elif isinstance(node, ast.Lambda):
            by_place[node.lineno, "<lambda>"].append(node)  # type: ignore[arg-type]
    # IPython compiles a cell one statement at a time, which gives other instructions.
    units = [tree] if Path(file).is_file() else [ast.Module([statement], []) for statement in tree.body]
    found: dict[str, Any] = {}
    for unit in units:
        with warnings.catch_warnings(action="ignore"):
            compiled = compile(unit, file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        for code in codes_in(compiled):
            if len(nodes := by_place[code.co_firstlineno, code.co_name]) == 1:
                found[_instructions_hash(code)] = nodes[0]
    return found


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """It, and the functions and classes that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def _meaning(node: Any) -> Any:
    if isinstance(node, list):
        return [_meaning(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = {name: value for name, value in ast.iter_fields(node) if name not in _WITHOUT_EFFECT}
    return [type(node).__name__, {name: _meaning(value) for name, value in fields.items() if value not in (None, [])}]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
