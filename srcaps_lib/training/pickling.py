"""Sending work to another process, together with the user's code."""

from typing import Any

import cloudpickle

from srcaps_lib.config import code_files
from srcaps_lib.config.keywords import REGISTRIES
from srcaps_lib.metrics import METRICS
from srcaps_lib.runs import behaviour
from srcaps_lib.training.job import Job
from srcaps_lib.training.recipe_making import OwnCode

_REGISTRIES: tuple[dict[str, Any], ...] = (*REGISTRIES.values(), METRICS)


class NotPortable(Exception):
    """A job's code cannot be sent to another process, or is something else there."""


def pack(work: Any) -> bytes:
    try:
        entries_and_work = cloudpickle.dumps((_REGISTRIES, work))
    except Exception as error:  # Whatever users' code refers to may refuse in its own way.
        raise NotPortable(str(error)) from None
    # The entries refer to the user's files, so those must run before the entries are unpacked.
    return cloudpickle.dumps((list(code_files.HAVE_RUN.values()), entries_and_work))


def unpack(packed: bytes) -> Any:
    """Only for bytes that this user's own process packed: unpickling runs code."""
    try:
        files, entries_and_work = cloudpickle.loads(packed)
        for file in files:
            if file.path not in code_files.HAVE_RUN:
                code_files.execute(file)
        registries, work = cloudpickle.loads(entries_and_work)
    except Exception as error:
        raise NotPortable(str(error)) from None
    for ours, theirs in zip(_REGISTRIES, registries, strict=True):
        ours.clear()  # Variants apply in the registry's order.
        ours.update(theirs)
    return work


def check_arrived_whole(job: Job) -> None:
    """This process imported its modules anew, so it sees edits that the sender's kernel has not loaded."""
    try:
        here = OwnCode().pieces(job.recipe)
        is_same = all(here.get(piece) == sent for piece, sent in job.code.items() if piece not in job.restless)
        is_same &= all(behaviour.agree(behaviour.of_metric(key), sent) for key, sent in job.metrics.items())
        is_same &= behaviour.agree(behaviour.of_recipe(job.recipe), job.behaviour)
    except Exception as error:
        raise NotPortable(str(error)) from None
    if not is_same:
        raise NotPortable("its code is something else there, as after an edit that is not loaded here")
