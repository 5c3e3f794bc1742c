"""Bringing one run to its scores, from wherever it stands."""

import traceback
from functools import cache
from typing import TypeAlias

import pandas as pd

from srcaps_lib.errors import StorageError, TrainingError, WorkbookError, WriteError
from srcaps_lib.upscale.scoring import stored_scores
from srcaps_lib.workbook import runs
from srcaps_lib.workbook.hardware import find_device, working_on
from srcaps_lib.workbook.own_code.faults import explanation
from srcaps_lib.workbook.training.job import Job
from srcaps_lib.workbook.training.running import Observer, train
from srcaps_lib.workbook.workers.data_parallel import train_on_devices

Outcome: TypeAlias = pd.DataFrame | str  # A run's scores, or why it has none.


def complete(job: Job, observe: Observer | None = None, wait: bool = True) -> Outcome:
    """A failure is returned, so that it does not cost the other runs."""
    run, observe = job.run, observe or (lambda step, history: None)
    with runs.locked(run.folder, wait):
        try:
            run.check_is_of(job.recipe, job.seed)  # Also refuses a newer format, before any write.
            _check_start_is_the_same(job)
            if reason := run.divergence:
                return reason
            if not run.is_done:
                if job.settings.devices > 1:
                    train_on_devices(job, observe)
                else:
                    train(job, observe)
            run.check_records()  # Found here, damage costs this arm; found by a view, it would cost the report.
            weights = run.read_weights()
            device = find_device(job.settings.device)
            load = cache(lambda: run.load_as_trained(weights).to(device))
            with working_on(device):
                return stored_scores(run.folder, load, job.data.tests, job.metrics, device)
        except WriteError:
            raise
        except Exception as error:
            if not isinstance(error, TrainingError):
                run.log("failed: " + traceback.format_exc())
            return str(error) if isinstance(error, WorkbookError) else explanation(error)


def _check_start_is_the_same(job: Job) -> None:
    """A recipe knows a folder of seeds by its first, and another of them may have been replaced since."""
    if job.start and job.run.is_started and job.run.config.start_checksum not in (None, job.start.checksum):
        raise StorageError(f"{job.run.folder} began from other weights than its start has now. Move it, or delete it.")
