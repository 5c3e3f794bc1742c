"""Importing torch and its kin makes a million objects, and Python would search them for garbage again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def large_import(is_start_of_process: bool = False) -> Iterator[None]:
    """What exists at a process's start stays until its end, so it is never searched again, not even on the way out."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if is_start_of_process:
            gc.freeze()
        if was_enabled:
            gc.enable()
