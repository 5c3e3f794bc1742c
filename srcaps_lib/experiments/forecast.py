"""A dry run: which runs a study needs, which of them exist, and what the rest will cost."""

from dataclasses import dataclass

import pandas as pd

from srcaps_lib.base.hardware import find_device, using_threads
from srcaps_lib.experiments.designs import Study
from srcaps_lib.experiments.planning import Planner
from srcaps_lib.experiments.study import jobs_of, tune
from srcaps_lib.experiments.tuning import LEAST_TRIALS, tunings_of
from srcaps_lib.training.completion import Outcome, complete
from srcaps_lib.training.job import Job
from srcaps_lib.training.rehearsal import step_seconds

AFTER_TUNING = "after tuning"
_ENLARGING_OVER_TRAINING = 0.5  # Per pixel: a forward pass alone, but in float32.
_SCORING_SECONDS = {"flip": 2.5e-6, "lpips": 1.5e-5}, 1e-7  # Per pixel on one CPU core, and that for any other metric.


@dataclass(frozen=True)
class Forecast:
    runs: pd.DataFrame  # run, state, seconds, gigabytes, folder
    seconds: float
    gigabytes: float  # On one device.
    workers: int
    more_trials: bool


def forecast(studies: list[Study], planner: Planner) -> Forecast:
    def replay(jobs: dict[str, Job]) -> dict[str, Outcome] | None:
        is_over = all(job.run.is_done or job.run.divergence for job in jobs.values())
        return {label: complete(job) for label, job in jobs.items()} if is_over else None

    plans = [(study, tunings_of(study, planner)) for study in studies]
    trials = tune(plans, replay)
    unsettled = [tuning for _, tunings in plans for tuning in tunings.values() if not tuning.is_settled]
    seeds = {label: job for study, tunings in plans for label, job in jobs_of(study, planner, tunings).items()}
    planner.check_memory([*trials.values(), *seeds.values()])
    paces: dict[str, float] = {}

    def seconds(job: Job, done: int = 0) -> float:
        budget, data = job.recipe.budget, job.data
        alike = job.recipe.with_budget(steps=1, learning_rate=1, loss_learning_rate=1).folder_name
        if alike not in paces:
            with using_threads(planner.capacity.threads):
                paces[alike] = step_seconds(job, planner.device or find_device())
        validated, tested = (
            sum(entry.lr_height * entry.lr_width * budget.scale**2 for images in sets for entry in images.entries)
            for sets in ([data.validation], data.tests)
        )
        enlarged = _ENLARGING_OVER_TRAINING * (validated * (job.settings.validations + 1) + tested)
        steps = budget.steps - done + enlarged / (budget.batch_size * budget.patch_size**2)
        special, usual = _SCORING_SECONDS
        return paces[alike] * steps + tested * sum(special.get(name, usual) for _, name in job.metrics)

    rows = []
    for label, job in (trials | seeds).items():
        waits = bool(unsettled) and label in seeds
        is_over = not waits and (job.run.is_done or job.run.divergence)
        left = 0 if is_over else seconds(job, 0 if waits else job.run.step)
        folder = "" if waits else job.run.name
        rows.append((label, AFTER_TUNING if waits else job.run.state, left, planner.memory(job) / 1e9, folder))
    table = pd.DataFrame(rows, columns=["run", "state", "seconds", "gigabytes", "folder"])
    later = sum(seconds(tuning.job(0)) * (LEAST_TRIALS - 3) for tuning in unsettled if not tuning.scores)
    workers = max(min(planner.capacity.workers, int((table.seconds > 0).sum())), 1)
    total = max((table.seconds.sum() + later) / workers, table.seconds.max())
    together = min(workers, planner.capacity.workers_per_device)
    return Forecast(table, total, table.gigabytes.max() * together, workers, bool(unsettled))
