"""A dry run: which runs a study needs, which of them exist, and what the rest will cost."""

from dataclasses import dataclass

import pandas as pd

from srcaps_lib.base.hardware import find_device, using_threads
from srcaps_lib.data.cache import ImageSet
from srcaps_lib.experiments.designs import Study
from srcaps_lib.experiments.planning import Planner
from srcaps_lib.experiments.study import announce_plan, jobs_of, tune
from srcaps_lib.experiments.tuning import LEAST_TRIALS, tunings_of
from srcaps_lib.metrics import METRICS
from srcaps_lib.training.completion import Outcome, complete
from srcaps_lib.training.job import Job
from srcaps_lib.training.rehearsal import step_seconds

AFTER_TUNING = "after tuning"
_FIRST_ROUND = 3  # Trials of each arm.
_ENLARGING_OVER_TRAINING = 0.5  # Per pixel: a forward pass alone, but in float32.
# Seconds per pixel on one CPU core.
_SLOW_METRICS, _OTHER_METRICS = {"flip": 2.5e-6, "lpips": 1.5e-5}, 1e-7


@dataclass(frozen=True)
class Forecast:
    runs: pd.DataFrame  # run, state, seconds, gigabytes, folder
    seconds: float
    gigabytes: float  # On one device.
    workers: int
    more_trials: bool


def _pixels(*sets: ImageSet) -> int:
    return sum(entry.lr_height * entry.lr_width * images.scale**2 for images in sets for entry in images.entries)


def _replay(jobs: dict[str, Job]) -> dict[str, Outcome] | None:
    """The outcomes of a round of trials, if all of them exist."""
    if not all(job.run.is_over for job in jobs.values()):
        return None
    return {label: complete(job) for label, job in jobs.items()}


def forecast(studies: list[Study], planner: Planner) -> Forecast:
    announce_plan(studies, planner)
    plans = [(study, tunings_of(study, planner)) for study in studies]
    trials = tune(plans, _replay)
    unsettled = [tuning for _, tunings in plans for tuning in tunings.values() if not tuning.is_settled]
    seeds = {label: job for study, tunings in plans for label, job in jobs_of(study, planner, tunings).items()}
    planner.check_memory([*trials.values(), *seeds.values()])
    paces: dict[str, float] = {}

    def seconds(job: Job, done: int = 0) -> float:
        budget = job.recipe.budget
        alike = job.recipe.with_budget(steps=1, learning_rate=1, loss_learning_rate=1).folder_name
        if alike not in paces:
            with using_threads(planner.capacity.threads):
                paces[alike] = step_seconds(job, planner.device or find_device())
        validations = min(job.settings.validations, budget.steps) + 1
        tested = _pixels(*job.data.tests)
        enlarged = validations * _pixels(job.data.validation) + tested
        steps = budget.steps - done + _ENLARGING_OVER_TRAINING * enlarged / (budget.batch_size * budget.patch_size**2)
        on_cpu = [name for _, name in job.metrics if not (planner.is_on_gpu and METRICS[name].uses_device)]
        return paces[alike] * steps + tested * sum(_SLOW_METRICS.get(name, _OTHER_METRICS) for name in on_cpu)

    rows = []
    for label, job in (trials | seeds).items():
        gigabytes = planner.memory(job) / 1e9
        if unsettled and label in seeds:
            rows.append((label, AFTER_TUNING, seconds(job), gigabytes, ""))
        else:
            left = 0 if job.run.is_over else seconds(job, job.run.step)
            rows.append((label, job.run.state, left, gigabytes, job.run.name))
    table = pd.DataFrame(rows, columns=["run", "state", "seconds", "gigabytes", "folder"])
    later = sum(seconds(tuning.job(0)) * (LEAST_TRIALS - _FIRST_ROUND) for tuning in unsettled if not tuning.scores)
    workers = max(min(planner.capacity.workers, int((table.seconds > 0).sum())), 1)
    # Workers on one GPU take turns. What they gain by filling each other's pauses is not counted.
    side_by_side = min(workers, len(planner.capacity.devices)) if planner.is_on_gpu else workers
    total = max((table.seconds.sum() + later) / side_by_side, table.seconds.max())
    together = min(workers, planner.capacity.workers_per_device)
    return Forecast(table, total, table.gigabytes.max() * together, workers, bool(unsettled))
