"""An architecture file for BasicSR, or for one of its forks, registers its classes here instead."""

import ast
from typing import Any

from srcaps_lib.models import MODELS


class _Registry:
    def register(self, network: Any = None, suffix: str | None = None) -> Any:
        """As a decorator, with or without brackets."""
        if network is None:
            return self.register
        MODELS[network.__name__] = network
        return network


ARCH_REGISTRY = _Registry()


def with_our_registry(tree: ast.Module) -> ast.Module:
    """BasicSR need not be installed then. If it is, its own registry would refuse a class that it has already."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and [each.name for each in node.names] == ["ARCH_REGISTRY"]:
            node.module, node.level = __name__, 0
    return tree
