"""Freeing the checkpoints of finished runs, which are most of an output folder."""

import re
from contextlib import suppress

from srcaps_lib.errors import StorageError
from srcaps_lib.files import storage_errors
from srcaps_lib.workbook.runs.run import Run, locked
from srcaps_lib.workbook.runs.scores import read_scores
from srcaps_lib.workbook.storage import BusyError


def can_spare_checkpoint(run: Run) -> bool:
    """Only if its weights and records are whole, since the checkpoint is what they could be written again from."""
    if not (run.is_done and run.checkpoint_file.is_file()):
        return False
    try:
        run.read_weights()
        run.check_records()
        read_scores(run.folder)
    except StorageError:
        return False
    # A copy that the user has made, or a link to a run elsewhere, is theirs to keep.
    named = rf"{re.escape(run.config.recipe.prefix)}-[0-9a-f]{{10}}(-\d+)?/seed-{run.config.seed}"
    return bool(re.fullmatch(named, run.name)) and not any(
        path.is_symlink() for path in (run.folder, run.folder.parent)
    )


def free_checkpoint(run: Run) -> int:
    """Returns the bytes that it freed, which are none for a run that another process is using."""
    with suppress(BusyError), locked(run.folder, wait=False):
        if can_spare_checkpoint(run):
            size = run.checkpoint_file.stat().st_size
            with storage_errors(run.checkpoint_file):
                run.checkpoint_file.unlink()
            return size
    return 0
