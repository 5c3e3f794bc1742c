"""An architecture file for BasicSR, or a fork of it, runs outside its package and registers its classes here."""

import builtins
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from srcaps_lib.models.building import MODELS
from srcaps_lib.workbook.own_code.faults import is_users_file


class _Registry:
    def __init__(self, entries: dict[str, Any]) -> None:
        self.entries = entries

    def register(self, entry: Any = None, suffix: str | None = None) -> Any:
        """As a decorator, with or without brackets."""
        if entry is None:
            return self.register
        self.entries[entry.__name__] = entry
        return entry

    def get(self, name: str) -> Any:
        return self.entries[name]


@contextmanager
def basicsr_imports() -> Iterator[None]:
    """BasicSR need not be installed within it. If it is, its own registry would refuse a class that it has already."""
    usual = builtins.__import__

    def adapted(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        importer = globals or {}
        if is_users_file(importer.get("__file__") or "<frozen>"):
            package = (importer.get("__package__") or "").partition(".")[0]
            # A checkout of BasicSR that is being imported keeps its own registry.
            if "ARCH_REGISTRY" in (fromlist or ()) and package != "basicsr":
                # What goes into its other registries, such as LOSS_REGISTRY, is not used here.
                found = {each: _Registry({}) for each in fromlist if each.endswith("_REGISTRY")}
                if others := [each for each in fromlist if each not in found]:
                    module = adapted(name, globals, locals, others, level)
                    found |= {each: getattr(module, each) for each in others}
                return SimpleNamespace(**found | {"ARCH_REGISTRY": _Registry(MODELS)})
            if level == 1 and not package:  # The files beside it stand for its package.
                if not name:
                    return SimpleNamespace(**{each: usual(each) for each in fromlist})
                level = 0
        return usual(name, globals, locals, fromlist, level)

    with patch.object(builtins, "__import__", adapted):
        yield
