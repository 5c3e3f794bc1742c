"""The reports' folders, and the page that lists them."""

import shutil
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from srcaps_lib import __version__, files
from srcaps_lib.errors import StorageError
from srcaps_lib.report.html import TEMPLATES
from srcaps_lib.workbook import storage


def _own_files(folder: Path) -> dict[str, str]:
    """The checksums of those that an earlier report wrote here, and that nobody has edited."""
    try:
        about = storage.read_json(folder / "about.json")
        listed = [*about["files"].items(), *about.get("replaced", {}).items()]
    except (StorageError, LookupError, TypeError, AttributeError):
        return {}
    present = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    return {name: found for name, found in listed if name in present and found == storage.checksum(present[name])}


def save(folder: Path, about: dict[str, Any], page: str, *others: Iterable[tuple[str, bytes | str]]) -> Path:
    """Replaces the report in `folder` as a whole. A file of the user's stays, renamed if the report needs its name."""
    draft = folder.parent / ".draft"
    with files.storage_errors(folder), storage.locked(folder.parent / ".lock"), ExitStack() as exits:
        exits.callback(shutil.rmtree, draft, ignore_errors=True)
        earlier, written = _own_files(folder), {}
        for name, content in chain(*others, [("report.html", page)]):
            files.write_file(draft / name, content)
            written[name] = storage.checksum(draft / name)
        storage.write_json(draft / "about.json", about | {"files": written, "replaced": earlier})
        # All that needs space is done. The list of files moves first, and knows both reports in case of a kill.
        for name in ("about.json", *written):
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            is_users = name in written and name not in earlier and path.is_file()
            if is_users and storage.checksum(path) != written[name]:
                aside = map(path.with_stem, storage.numbered(f"{path.stem}-yours"))
                path.rename(next(free for free in aside if not free.exists()))
            (draft / name).replace(path)
        for name in earlier.keys() - written.keys():
            (folder / name).unlink()
        _write_index(folder.parent, about["date"])
    return folder / "report.html"


def _write_index(folder: Path, date: str) -> None:
    reports = []
    for path in folder.glob("*/about.json"):
        with suppress(StorageError, LookupError, TypeError):  # One damaged report must not stop the list.
            about = storage.read_json(path)
            line = {key: str(about[key]) for key in ("title", "finding", "date")}
            reports.append(line | {"measure": about.get("measure", ""), "folder": path.parent.name})
    reports.sort(key=lambda report: report["date"], reverse=True)
    page = TEMPLATES.get_template("index.html").render(title="Reports", reports=reports, date=date, version=__version__)
    files.write_file(folder / "index.html", page)
