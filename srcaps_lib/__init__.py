"""SRCaps, five baselines, and paired experiments on ideas for single-image super-resolution."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from srcaps_lib.api import ablate, analyse, baselines, enlarge, evaluate, list_runs, search, train

__all__ = ["ablate", "analyse", "baselines", "enlarge", "evaluate", "list_runs", "search", "train"]
__version__ = "0.4.0"


def __getattr__(name: str) -> Any:
    """On first use, so that a worker, or a program that only upscales, does not import the reports."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from srcaps_lib.workbook.importing import large_import

    with large_import():
        return getattr(import_module("srcaps_lib.api"), name)
