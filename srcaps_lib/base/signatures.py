"""What a registered function or class asks for: the keywords that become settings, and what training offers it."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from srcaps_lib.base.own_code import definition_of

REQUIRED = inspect.Parameter.empty  # The default of a keyword that has none.
OFFERED = ("patch_size", "lr", "progress")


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


class BatchFunction:
    """A loss or an augmentation, ready for one run. Each gets just those keywords that it names."""

    def __init__(self, entry: Any, keywords: dict[str, Any], patch_size: int) -> None:
        self.values = keywords | {"patch_size": patch_size}
        self.asked = list(_call_keywords(entry))
        if _is_class(entry):
            built_with = {name: self.values[name] for name in keywords_of(entry) if name in self.values}
            self.function = entry(**built_with)
            self.asked = [name for name in self.asked if name in OFFERED or name not in built_with]
        else:
            self.function = _own_copy(entry)

    def __call__(self, first: Tensor, second: Tensor, **offered: Any) -> Any:
        values = self.values | offered
        return self.function(first, second, **{name: values[name] for name in self.asked if name in values})


def _own_copy(entry: Any) -> Any:
    """A shared instance would carry what it learned or counted in one run into the next."""
    try:
        return copy.deepcopy(entry)
    except TypeError:  # It holds something like an open file.
        return copy.copy(entry)
