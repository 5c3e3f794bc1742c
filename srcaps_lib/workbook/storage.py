"""Locks, JSON and CSV files, hashes and names for what the workbook stores."""

import csv
import errno
import hashlib
import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from srcaps_lib.errors import StorageError, WriteError
from srcaps_lib.files import PARTIAL_SUFFIX, storage_errors, write_file

_FORMULA_START = r"^(?=[=+\-@\t\r'])"


class BusyError(Exception):
    """Another live process holds a lock."""


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Hold the lock file `path`. The operating system keeps it, and drops it when the process dies."""
    lock = FileLock(path, fallback_to_soft=False)
    with storage_errors(path.parent):
        try:
            lock.acquire(blocking=wait)
        except Timeout:
            raise BusyError(str(path)) from None
        except (OSError, NotImplementedError) as error:
            if getattr(error, "errno", errno.ENOSYS) not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            raise WriteError(
                f"{path.parent} is on a file system without flock, so two jobs could overwrite each other's work. "
                "Choose another output_dir, or mount it with locks (NFSv4, or Lustre's flock option)."
            ) from error
    try:
        yield
    finally:
        lock.release()


def remove_partial_files(folder: Path) -> None:
    """Clear what killed writers left. The caller holds the folder's lock."""
    for partial in folder.glob(f".*{PARTIAL_SUFFIX}"):
        partial.unlink()


def write_json(path: Path, content: Any) -> None:
    write_file(path, json.dumps(content, indent=1) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise StorageError(f"{path} is missing or damaged: {error}") from error
    if not isinstance(content, dict):
        raise StorageError(f"{path} is damaged: it holds no mapping.")
    return content


def to_csv(table: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: Any) -> Any:
        return re.sub(_FORMULA_START, "'", cell) if isinstance(cell, str) else cell

    text = table.map(as_text).rename(columns=as_text).to_csv(index=False, lineterminator="\r\n")
    return text.encode(errors="replace")


def write_csv(path: Path, table: pd.DataFrame) -> None:
    write_file(path, to_csv(table))


def read_csv(path: Path, text_columns: list[str]) -> pd.DataFrame:
    """The inverse of `write_csv`; floats come back bit for bit."""
    try:
        if not (content := path.read_bytes()).endswith(b"\n"):
            raise ValueError("its last line is cut short")
        # An analysis reads thousands of small tables, and pandas's own reader takes several times as long for each.
        rows = csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""))
        columns: dict[str, Any] = {}
        for name, *cells in zip(*filter(None, rows), strict=True):
            if name in text_columns:
                columns[name] = pd.Series([cell.removeprefix("'") for cell in cells], dtype=str)
            else:
                columns[name] = np.array([float(cell or "nan") for cell in cells])
        return pd.DataFrame(columns)
    except (OSError, ValueError, csv.Error) as error:
        raise StorageError(f"{path} is missing or damaged: {error}") from error


def checksum(content: bytes | Path) -> str:
    return hashlib.sha256(content.read_bytes() if isinstance(content, Path) else content).hexdigest()


def digest(content: Any, length: int = 12) -> str:
    """A short, stable hash of anything that JSON can hold, and of paths."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=os.fspath).encode()).hexdigest()[:length]


def numbered(name: str) -> Iterator[str]:
    """The name, then name-2, name-3 and so on, for a caller who takes the first that is free."""
    yield name
    for number in count(2):
        yield f"{name}-{number}"


def slug(text: str) -> str:
    """`text` cut down to a safe part of a file name."""
    return re.sub(r"[^\w+.]+", "_", text).strip("._")[:48] or "_"
