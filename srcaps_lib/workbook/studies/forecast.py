"""A dry run: which runs a study needs, which of them exist, and what the rest will cost."""

import time
from dataclasses import dataclass

import pandas as pd
import torch

from srcaps_lib.metrics import METRICS
from srcaps_lib.workbook.data.cache import ImageSet
from srcaps_lib.workbook.hardware import find_device, reusing_memory, using_threads, working_on
from srcaps_lib.workbook.networks.starting_weights import seeded
from srcaps_lib.workbook.own_code.fingerprints import fresh_copy
from srcaps_lib.workbook.runs.recipe import PACE
from srcaps_lib.workbook.studies.defaults import settle
from srcaps_lib.workbook.studies.designs import Study
from srcaps_lib.workbook.studies.planning import Plan
from srcaps_lib.workbook.studies.study import announce_plan, announce_retraining
from srcaps_lib.workbook.studies.tuning import LEAST_TRIALS
from srcaps_lib.workbook.training.job import Job
from srcaps_lib.workbook.training.trainee import code_of
from srcaps_lib.workbook.workers.completion import Outcome, complete

AFTER_TUNING = "after tuning"
_FIRST_ROUND = 3  # Trials of each arm.
_ENLARGING_OVER_TRAINING = 0.5  # Per pixel: a forward pass alone, but in float32.
# Seconds per pixel on one CPU core.
_SLOW_METRICS, _OTHER_METRICS = {"flip": 2.5e-6, "lpips": 1.5e-5, "dists": 1.5e-5}, 1e-7


@dataclass(frozen=True)
class Forecast:
    runs: pd.DataFrame  # run, state, seconds, gigabytes, folder
    seconds: float
    gigabytes: float  # On one device.
    workers: int
    more_trials: bool


def _pixels(*sets: ImageSet) -> int:
    return sum(entry.lr_height * entry.lr_width * images.scale**2 for images in sets for entry in images.entries)


def step_seconds(job: Job, device: torch.device) -> float:
    """The time of a real step, uncompiled."""
    with fresh_copy(code_of(job.recipe)), working_on(device), seeded(), reusing_memory():
        trainee, times = job.trainee(device), [time.perf_counter()]
        while len(times) < 3 or times[-1] - times[1] < 0.3:  # The first step takes longer.
            trainee.fit(job.patches(device), steps=1)
            times.append(time.perf_counter())
    return (times[-1] - times[1]) / (len(times) - 2)


def forecast(studies: list[Study], plan: Plan) -> Forecast:
    announced = announce_plan(studies, plan)
    trials: dict[str, Job] = {}

    def replay(jobs: dict[str, Job]) -> dict[str, Outcome] | None:
        trials.update(jobs)
        return (
            {label: complete(job) for label, job in jobs.items()}
            if all(job.run.is_over for job in jobs.values())
            else None
        )

    settled = settle(studies, plan, replay)
    tunings = dict.fromkeys(
        tuning for each in settled for tuning in (*each.rate_trials.values(), *each.tunings.values())
    )
    unsettled = [tuning for tuning in tunings if not tuning.is_settled]
    seeds = {label: job for each in settled for label, job in each.jobs(plan).items()}
    plan.check_memory([*trials.values(), *seeds.values()])
    announce_retraining(trials | seeds, plan, announced)

    paces: dict[str, float] = {}

    def seconds(job: Job, done: int = 0) -> float:
        budget = job.recipe.budget
        alike = job.recipe.key(*PACE)
        if alike not in paces:
            with using_threads(plan.capacity.threads):
                paces[alike] = step_seconds(job, plan.device or find_device())
        validations = min(job.settings.validations, budget.steps) + 1
        tested = _pixels(*job.data.tests)
        enlarged = validations * _pixels(job.data.validation) + tested
        steps = budget.steps - done + _ENLARGING_OVER_TRAINING * enlarged / (budget.batch_size * budget.patch_size**2)
        on_cpu = [name for _, name in job.metrics if not (plan.is_on_gpu and METRICS[name].uses_device)]
        return paces[alike] * steps + tested * sum(_SLOW_METRICS.get(name, _OTHER_METRICS) for name in on_cpu)

    rows = []
    for label, job in (trials | seeds).items():
        gigabytes = plan.memory(job) / 1e9
        if unsettled and label in seeds:
            rows.append((label, AFTER_TUNING, seconds(job), gigabytes, ""))
        else:
            left = 0 if job.run.is_over else seconds(job, job.run.step)
            rows.append((label, job.run.state, left, gigabytes, job.run.name))
    table = pd.DataFrame(rows, columns=["run", "state", "seconds", "gigabytes", "folder"])
    listed = {job.run for job in trials.values()}
    not_begun = [tuning.job(0) for tuning in unsettled if not tuning.scores]
    later = sum(seconds(job) * (LEAST_TRIALS - _FIRST_ROUND * (job.run in listed)) for job in not_begun)
    workers = max(min(plan.capacity.workers, int((table.seconds > 0).sum())), 1)
    # Workers on one GPU take turns. What they gain by filling each other's pauses is not counted.
    side_by_side = min(workers, len(plan.capacity.devices)) if plan.is_on_gpu else workers
    total = max((table.seconds.sum() + later) / side_by_side, table.seconds.max())
    together = min(workers, plan.capacity.workers_per_device)
    return Forecast(table, total, table.gigabytes.max() * together, workers, bool(unsettled))
