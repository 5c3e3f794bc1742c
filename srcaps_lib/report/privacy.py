"""Reports get shared, so they hold no absolute path and no user name."""

import re
from pathlib import Path

from srcaps_lib import files
from srcaps_lib.workbook import paths

PLACEHOLDER = "path/to/"
# A folder's name may hold spaces, commas and quotes, but not the comma or quote before the next path.
_FOLDER = r"""[/\\](?:(?!, [/\\]|['"][/\\])[^/\\\n:])+"""
_ABSOLUTE_FOLDERS = re.compile(rf"(?<![\w.~/])(?:[A-Za-z]:)?(?:{_FOLDER})+[/\\]")


def public_path(typed: str) -> str:
    """A path as a colleague could retype it: relative to the workbook, or else only its last part."""
    root, path = files.root(), paths.as_named(typed)
    if path.is_relative_to(root):
        inside = path.relative_to(root).as_posix()
        is_mistakable = inside in paths.SHIPPED_MODELS and typed.lower() != inside
        return f"./{inside}" if is_mistakable else inside
    named = (path, *path.parents)[: sum(part != ".." for part in Path(typed).parts)]
    if typed.startswith("..") and not any(map(paths.is_home, named)):
        return typed
    return f"{PLACEHOLDER}{paths.short_name(path).rpartition('/')[2]}"


def public_text(text: str) -> str:
    """An error message without the folders in its paths."""
    return _ABSOLUTE_FOLDERS.sub(".../", text.replace(f"{files.root()}/", "").replace(f"{Path.home()}/", "/.../"))
