"""Freeing the checkpoints of finished runs, which are most of an output folder."""

from contextlib import suppress

from srcaps_lib.base.errors import BusyError, StorageError
from srcaps_lib.base.files import storage_errors
from srcaps_lib.runs.run import Run, locked


def can_spare_checkpoint(run: Run) -> bool:
    """Only if its weights and records are whole, since the checkpoint is what they could be written again from."""
    if not (run.is_done and run.checkpoint_file.is_file()):
        return False
    try:
        run.read_weights()
        run.check_records()
    except StorageError:
        return False
    return True


def free_checkpoint(run: Run) -> int:
    """Returns the bytes that it freed, which are none for a run that another process is using."""
    with suppress(BusyError), locked(run.folder, wait=False):
        if can_spare_checkpoint(run):
            size = run.checkpoint_file.stat().st_size
            with storage_errors(run.checkpoint_file):
                run.checkpoint_file.unlink()
            return size
    return 0
