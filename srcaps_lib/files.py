"""Where a relative path leads, and writes that either finish or leave the old file."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO
from uuid import uuid4

from srcaps_lib.errors import WriteError

PARTIAL_SUFFIX = ".partial"
_PAUSES = (0.01, 0.1, 0.5, 1, 3)  # Seconds.


def root() -> Path:
    """The nearest folder upward that holds params/, or else the current one."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / "params").is_dir()), here)


def resolve(path: str | Path) -> Path:
    return (root() / Path(path).expanduser()).resolve()


@contextmanager
def storage_errors(path: Path) -> Iterator[None]:
    """Turn a failed write into a message that names the path."""
    try:
        yield
    except OSError as error:
        raise WriteError(
            f"Cannot write {path}: {error.strerror or error}. Free some space or choose a writable folder, "
            "then repeat the command. What was saved before is intact."
        ) from error


@contextmanager
def atomic_file(path: Path) -> Iterator[IO[bytes]]:
    """A binary file that takes the name `path` only once it is whole and on disk."""
    partial = path.with_name(f".{uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with storage_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            _replace(partial, path)
    finally:
        with suppress(OSError):
            partial.unlink()


def _replace(new: Path, old: Path) -> None:
    """Windows refuses while another process reads the old file, as a parent reads its workers' progress."""
    for pause in _PAUSES:
        try:
            return os.replace(new, old)
        except PermissionError:
            time.sleep(pause)
    return os.replace(new, old)


def write_file(path: Path, content: bytes | str) -> None:
    with atomic_file(path) as file:
        file.write(content.encode(errors="replace") if isinstance(content, str) else content)
