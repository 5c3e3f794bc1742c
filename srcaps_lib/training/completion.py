"""Bringing one run to its scores, from wherever it stands."""

import traceback
from functools import cache
from typing import TypeAlias

import pandas as pd

from srcaps_lib import runs
from srcaps_lib.base.errors import StorageError, TrainingError, WorkbookError, WriteError
from srcaps_lib.base.hardware import find_device
from srcaps_lib.base.own_code import explanation
from srcaps_lib.runs.finding import first_config
from srcaps_lib.training.distributed import train_on_devices
from srcaps_lib.training.job import Job
from srcaps_lib.training.loop import Observer, train
from srcaps_lib.upscale.scoring import stored_scores

Outcome: TypeAlias = pd.DataFrame | str  # A run's scores, or why it has none.


def complete(job: Job, observe: Observer | None = None, wait: bool = True) -> Outcome:
    """A failure is returned, so that it does not cost the other runs."""
    run, observe = job.run, observe or (lambda step, history: None)
    with runs.locked(run.folder, wait):
        try:
            run.check_is_of(job.recipe, job.behaviour, job.seed)  # Also refuses a newer format, before any write.
            _check_start_is_the_same(job)
            if reason := run.divergence:
                return reason
            if not run.is_done:
                _check_folder_is_its_own(job)
                if job.settings.devices > 1:
                    train_on_devices(job, observe)
                else:
                    train(job, observe)
            run.check_records()  # Found here, damage costs this arm; found by a view, it would cost the report.
            weights = run.read_weights()
            device = find_device(job.settings.device)
            load = cache(lambda: run.load_model(weights).to(device))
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


def _check_folder_is_its_own(job: Job) -> None:
    """It was free when this job was planned, but one whose code does something else may have taken it since."""
    other = first_config(job.recipe_folder)
    if other and not other.is_of(job.recipe, job.behaviour):
        raise StorageError(
            f"A job with other code has taken {job.recipe_folder}. Repeat the command, for a new folder."
        )
