"""The reports' folders, and the page that lists them."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from srcaps_lib import __version__
from srcaps_lib.base import files
from srcaps_lib.base.errors import StorageError
from srcaps_lib.report.html import TEMPLATES


def _own_files(folder: Path) -> set[Path]:
    """Those that an earlier report wrote here, and that nobody has edited."""
    try:
        listed = files.read_json(folder / "about.json").get("files", {})
    except StorageError:
        return set()
    present = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    return {path for name, path in present.items() if name in listed and listed[name] == files.checksum(path)}


def save(folder: Path, about: dict[str, Any], page: str, *others: Iterable[tuple[str, bytes | str]]) -> Path:
    """Replaces the report in `folder`. A file of the user's stays, and is renamed if the report needs its name."""
    with files.storage_errors(folder), files.locked(folder.parent / ".lock"):
        earlier, written = _own_files(folder), {}
        for name, content in chain(*others, [("report.html", page)]):
            path = folder / name
            if isinstance(content, str):
                content = content.encode(errors="replace")
            written[name] = files.checksum(content)
            if path.is_file() and path not in earlier and files.checksum(path) != written[name]:
                aside = map(path.with_stem, files.numbered(f"{path.stem}-yours"))
                path.rename(next(free for free in aside if not free.exists()))
            files.write_file(path, content)
        for path in earlier - {folder / name for name in written}:
            path.unlink()
        files.write_json(folder / "about.json", about | {"files": written})
        _write_index(folder.parent, about["date"])
    return folder / "report.html"


def _write_index(folder: Path, date: str) -> None:
    reports = []
    for path in folder.glob("*/about.json"):
        with suppress(StorageError):  # One damaged report should not stop the next from being listed.
            reports.append(files.read_json(path) | {"folder": path.parent.name})
    reports.sort(key=lambda report: report["date"], reverse=True)
    page = TEMPLATES.get_template("index.html").render(title="Reports", reports=reports, date=date, version=__version__)
    files.write_file(folder / "index.html", page)
