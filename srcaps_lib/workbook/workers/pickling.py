"""Sending work to another process, together with the user's code."""

from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from srcaps_lib.workbook.own_code.code_files import HAVE_RUN, CodeFile, run_files
from srcaps_lib.workbook.own_code.registries import REGISTRIES
from srcaps_lib.workbook.own_code.sources import KNOWN_SOURCES
from srcaps_lib.workbook.runs.scores import metric_code
from srcaps_lib.workbook.training.job import Job
from srcaps_lib.workbook.training.trainee import fingerprint_of


class NotPortable(Exception):
    """A job's code cannot be sent to another process, or is something else there."""


class _InFile(NamedTuple):
    """Stands for an entry that the other process gets by running this file."""

    path: Path


def pack(work: Any) -> bytes:
    registries = {kind: dict(registry) for kind, registry in REGISTRIES.items()}
    for file in HAVE_RUN.values():
        for (kind, name), entry in file.entries.items():
            if registries[kind].get(name) is entry:
                registries[kind][name] = _InFile(file.path)
    try:
        entries_and_work = cloudpickle.dumps((registries, work))
    except Exception as error:  # Whatever users' code refers to may refuse in its own way.
        raise NotPortable(str(error)) from None
    # The entries refer to the user's files, so those must run before the entries are unpacked.
    return cloudpickle.dumps((_texts_that_ran(), KNOWN_SOURCES, entries_and_work))


def _texts_that_ran() -> dict[Path, bytes]:
    return {path: file.text for path, file in HAVE_RUN.items()}


def unpack(packed: bytes) -> Any:
    """Only for bytes that this user's own process packed: unpickling runs code."""
    try:
        texts, sources, entries_and_work = cloudpickle.loads(packed)
        KNOWN_SOURCES.update(sources)
        if not texts.items() <= _texts_that_ran().items():
            run_files([CodeFile(path, text) for path, text in texts.items()])
        registries, work = cloudpickle.loads(entries_and_work)
        for kind, theirs in registries.items():
            for name, entry in theirs.items():
                if isinstance(entry, _InFile):
                    theirs[name] = HAVE_RUN[entry.path].entries[kind, name]
            REGISTRIES[kind].clear()  # Variants apply in the registry's order.
            REGISTRIES[kind].update(theirs)
    except Exception as error:
        raise NotPortable(str(error)) from None
    return work


def check_arrived_whole(job: Job) -> None:
    """This process imported its modules anew, so it sees edits that the sender's kernel has not loaded."""
    try:
        here = fingerprint_of(job.recipe).pieces
        differing = [name for name, found in here.items() if job.rehearsal.pieces.get(name) != found]
        differing += [f"the metric {key[1]}" for key, sent in job.metrics.items() if metric_code(key) != sent["code"]]
    except Exception as error:
        raise NotPortable(str(error)) from None
    if differing:
        raise NotPortable(f"{differing[0]} is something else there, as after an edit that is not loaded here")
