"""Reports get shared, so they hold no absolute path and no user name."""

import os
import re
from pathlib import Path

from srcaps_lib import workbook

_ABSOLUTE_FOLDERS = re.compile(r"(?<![\w.~/])(?:[A-Za-z]:)?(?:[/\\][^/\\\n'\",:]+)+[/\\]")


def public_path(typed: str) -> str:
    """A path as a colleague could retype it: relative to the workbook, or else only its last part."""
    root = workbook.root()
    path = Path(os.path.normpath(root / Path(typed).expanduser()))  # Links are not followed: data/ often is one.
    if path.is_relative_to(root):
        return path.relative_to(root).as_posix()
    if typed.startswith("..") and Path.home().name not in Path(typed).parts:
        return typed
    return f"path/to/{path.name}"


def public_text(text: str) -> str:
    """An error message without the folders in its paths."""
    return _ABSOLUTE_FOLDERS.sub(".../", text.replace(f"{workbook.root()}/", "").replace(f"{Path.home()}/", "/.../"))
