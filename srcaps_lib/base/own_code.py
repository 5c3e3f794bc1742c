"""Telling the user's code from this library's and from installed packages, and pointing at its faults."""

import inspect
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

from srcaps_lib.base.errors import CodeError, WorkbookError

_LIBRARY = Path(__file__).parents[1]
_PYTHON = Path(sysconfig.get_path("stdlib"))
# By a part of the message that torch gives.
_LIKELY_CAUSES = {
    "must match the size": "Two tensors that are combined there differ in shape.",
    "channels, but got": "A layer there was built for another number of channels than it gets.",
    "is invalid for input of size": "It seems to take only some sizes, so pad its input, and crop its output.",
    "Can't call numpy()": "NumPy carries no gradient, so compute this with torch.",
    "modified by an inplace operation": "A tensor is changed after it was used, so write x = x + y for x += y.",
    "on the same device": "A tensor stays on the CPU, so make it a buffer, or move it to the input's device.",
    "BFloat16": "It does not work in bf16, so set precision to float32.",
}


def definition_of(entry: Any) -> Any:
    """The function or class behind a registered entry, which may be a partial or an instance."""
    while isinstance(entry, partial):
        entry = entry.func
    return entry if inspect.isclass(entry) or inspect.isroutine(entry) else type(entry)


def is_built_in(entry: Any) -> bool:
    return str(definition_of(entry).__module__).startswith("srcaps_lib.")


@cache
def is_users_file(name: str) -> bool:
    """A notebook's cell counts as a file."""
    path = Path(name)
    is_installed = "site-packages" in path.parts or "dist-packages" in path.parts
    is_pythons = name.startswith("<frozen") or path.is_relative_to(_PYTHON)
    return not (is_installed or is_pythons or path.is_relative_to(_LIBRARY))


def _place(file: str, line: int | None) -> str:
    is_cell = "ipykernel_" in file or file.startswith("<ipython")
    return f"a notebook cell, line {line}" if is_cell else f"{Path(file).name}, line {line}"


def named(kind: str, name: str, entry: Any) -> str:
    """Like "The loss mine (my_idea.py, line 12)"."""
    definition = definition_of(entry)
    if inspect.isclass(definition):
        definition = getattr(definition, "forward", definition.__call__)
    code = getattr(inspect.unwrap(definition), "__code__", None)
    if code is None or not is_users_file(code.co_filename):
        return f"The {kind} {name}"
    return f"The {kind} {name} ({_place(code.co_filename, code.co_firstlineno)})"


def users_line(error: BaseException) -> traceback.FrameSummary | None:
    """The last line of the user's own that ran before the error."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users_file(frame.filename)]
    return frames[-1] if frames else None


def explanation(error: BaseException) -> str:
    """The error, where the user's code met it, and what usually causes it."""
    text = f"{type(error).__name__}: {error}"
    if frame := users_line(error):
        text += f"\nThat was in {_place(frame.filename, frame.lineno)}: {frame.line or frame.name}"
    for symptom, cause in _LIKELY_CAUSES.items():
        if symptom in str(error):
            text += f"\n{cause}"
    return text


@contextmanager
def explained(what_failed: str) -> Iterator[None]:
    """Turn any error into a message that begins with `what_failed`."""
    try:
        yield
    except WorkbookError:
        raise
    except Exception as error:
        raise CodeError(f"{what_failed}: {explanation(error)}") from error
