"""An entry is a function or class in one of the registries. It gets what its signature names, whoever wrote it."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn

REQUIRED = inspect.Parameter.empty  # The default of a keyword that has none.
OFFERED = ("patch_size", "lr", "progress")  # Training gives these to a loss or an augmentation that names them.


def definition_of(entry: Any) -> Any:
    """The function or class behind a registered entry, which may be a partial or an instance."""
    while isinstance(entry, partial):
        entry = entry.func
    return entry if inspect.isclass(entry) or inspect.isroutine(entry) else type(entry)


def place_in_words(file: str, line: int | None) -> str:
    is_cell = "ipykernel_" in file or file.startswith("<ipython")
    return f"a notebook cell, line {line}" if is_cell else f"{Path(file).name}, line {line}"


def named(kind: str, name: str, entry: Any) -> str:
    """Like "The loss mine (my_idea.py, line 12)"."""
    definition = definition_of(entry)
    if inspect.isclass(definition):
        definition = getattr(definition, "forward", definition.__call__)
    code = getattr(inspect.unwrap(definition), "__code__", None)
    return f"The {kind} {name}" + (f" ({place_in_words(code.co_filename, code.co_firstlineno)})" if code else "")


def keywords_of(function: Callable[..., Any], after: int = 0) -> dict[str, Any]:
    """The arguments that can be given by name, with their defaults. The first `after` are given by position."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # torch's compiled functions do not tell.
        return {}
    by_position = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    by_name = [each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]
    return {each.name: each.default for each in by_name if each not in by_position[:after]}


def _is_class(entry: Any) -> bool:
    return inspect.isclass(entry.func if isinstance(entry, partial) else entry)


def _call_keywords(entry: Any) -> dict[str, Any]:
    """Those after the two batches that it is called with."""
    if _is_class(entry):
        kind = definition_of(entry)
        return keywords_of(kind.forward if issubclass(kind, nn.Module) else kind.__call__, after=3)
    return keywords_of(entry.forward if isinstance(entry, nn.Module) else entry, after=2)


def batch_keywords(entry: Any) -> dict[str, Any]:
    """The keywords of a loss or an augmentation that are the user's to set."""
    keywords = _call_keywords(entry)
    if _is_class(entry):
        keywords |= keywords_of(entry)
    return {name: default for name, default in keywords.items() if name not in OFFERED}


def call_with_named(function: Any, first: Tensor, second: Tensor, **offered: Any) -> Any:
    """Calls a loss or an augmentation with two batches, and those of `offered` that it names."""
    return function(first, second, **{name: offered[name] for name in _call_keywords(function) if name in offered})


class BatchFunction:
    """A registered loss or augmentation, ready for one run: a class is built, and its keywords are filled in."""

    def __init__(self, entry: Any, keywords: dict[str, Any], patch_size: int) -> None:
        self.values = keywords | {"patch_size": patch_size}
        self.asked = list(_call_keywords(entry))
        if _is_class(entry):
            built_with = {name: self.values[name] for name in keywords_of(entry) if name in self.values}
            self.function = entry(**built_with)
            self.asked = [name for name in self.asked if name in OFFERED or name not in built_with]
        else:
            self.function = own_copy(entry)  # An instance would carry what it learned in one run into the next.

    def __call__(self, first: Tensor, second: Tensor, **offered: Any) -> Any:
        values = self.values | offered
        return self.function(first, second, **{name: values[name] for name in self.asked if name in values})


def own_copy(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except TypeError:  # It holds something like an open file.
        return copy.copy(value)
