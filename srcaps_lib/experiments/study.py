"""Running studies: tune each arm, train the runs that are missing, and collect their scores."""

from collections.abc import Callable
from functools import partial
from itertools import count

import pandas as pd

from srcaps_lib import runs
from srcaps_lib.config import Settings
from srcaps_lib.data.cache import ImageSet
from srcaps_lib.experiments.caveats import caveats
from srcaps_lib.experiments.designs import BICUBIC, Study, setting_label
from srcaps_lib.experiments.planning import Planner
from srcaps_lib.experiments.results import ArmScores, Failure, Results, gather_scores
from srcaps_lib.experiments.tuning import Tuning, next_trials, tunings_of
from srcaps_lib.models.layers import Bicubic
from srcaps_lib.runs.scores import Metrics
from srcaps_lib.runs.shelf import bicubic_folder
from srcaps_lib.training.completion import Outcome
from srcaps_lib.training.job import Job
from srcaps_lib.training.workers import open_workers
from srcaps_lib.upscale.scoring import network_method, stored_scores

Tunings = dict[str, Tuning]


def _label(study: Study, arm: str, which: str) -> str:
    return ", ".join(filter(None, (study.condition, arm, which)))


def tune(
    plans: list[tuple[Study, Tunings]], complete: Callable[[dict[str, Job]], dict[str, Outcome] | None]
) -> dict[str, Job]:
    """Round by round, all conditions together, until done or `complete` gives None. Returns the trials."""
    jobs: dict[str, Job] = {}
    while trials := {
        _label(study, arm, "trial of " + setting_label(tuning.name, tuning.value(place))): (tuning, place)
        for study, tunings in plans
        for arm, place in next_trials(tunings)
        for tuning in [tunings[arm]]
    }:
        batch = {label: tuning.job(place) for label, (tuning, place) in trials.items()}
        jobs |= batch
        if (outcomes := complete(batch)) is None:
            break
        for label, (tuning, place) in trials.items():
            tuning.record(place, outcomes[label])
    return jobs


def jobs_of(study: Study, planner: Planner, tunings: Tunings | None = None) -> dict[str, Job]:
    """By label, and seed by seed, so that a study that is cut short has whole pairs."""
    tuned = {arm: tuning for arm, tuning in (tunings or {}).items() if tuning.scores}
    arms = study.arms | {arm: tuning.chosen for arm, tuning in tuned.items()}
    return {
        _label(study, arm, f"seed {seed}"): planner.job(settings, seed)
        for seed in study.seeds
        for arm, settings in arms.items()
        if not (arm in tuned and tuned[arm].problem)
    }


def run_studies(studies: list[Study], planner: Planner) -> list[Results]:
    """One Results for each. Verdicts are about the last."""
    plans, rounds = [(study, tunings_of(study, planner)) for study in studies], count(1)
    with open_workers(planner.settings, planner.capacity) as workers:

        def complete(jobs: dict[str, Job]) -> dict[str, Outcome]:
            planner.check_memory(list(jobs.values()))
            return workers.complete(jobs)

        def try_out(trials: dict[str, Job]) -> dict[str, Outcome]:
            print(f"Tuning, round {next(rounds)}: {len(trials)} trials. Times are for this round alone.", flush=True)
            return complete(trials)

        was_tuned = tune(plans, try_out)
        jobs = {label: job for study, tunings in plans for label, job in jobs_of(study, planner, tunings).items()}
        if was_tuned:
            print(f"Tuning is done. Comparing the arms: {len(jobs)} runs.", flush=True)
        reused = {job.run for job in jobs.values() if job.run.is_done}
        outcomes = complete(jobs)
    finished = {label: (job, outcomes[label]) for label, job in jobs.items()}
    return [_collect(study, tunings, planner, finished, reused, study is studies[-1]) for study, tunings in plans]


def bicubic_scores(settings: Settings, tests: tuple[ImageSet, ...], metrics: Metrics) -> pd.DataFrame:
    folder = bicubic_folder(settings.outputs)
    with runs.locked(folder):
        return stored_scores(folder, partial(Bicubic, settings.scale), tests, metrics)


def _collect(
    study: Study,
    tunings: Tunings,
    planner: Planner,
    finished: dict[str, tuple[Job, Outcome]],
    reused: set[runs.Run],
    is_primary: bool,
) -> Results:
    settings = study.settings
    jobs = {arm: planner.job(tunings[arm].chosen if arm in tunings else own, 0) for arm, own in study.arms.items()}
    first = next(iter(jobs.values()))
    tests, budget = first.data.tests, first.recipe.budget
    tables: list[ArmScores] = [(BICUBIC, None, bicubic_scores(settings, tests, planner.metrics))]
    methods, failures = {BICUBIC: network_method(Bicubic(settings.scale))}, []
    shown: dict[str, list[runs.Run]] = {arm: [] for arm in study.arms}
    for arm in study.arms:
        if arm in tunings and (problem := tunings[arm].problem):
            failures.append(Failure(arm, runs.TRIAL_SEED, problem))
            continue
        for job, outcome in (finished[_label(study, arm, f"seed {seed}")] for seed in study.seeds):
            if isinstance(outcome, str):
                failures.append(Failure(arm, job.seed, outcome))
                shown[arm] += [job.run] * bool(job.run.divergence and job.run.is_started)
                continue
            shown[arm].append(job.run)
            tables.append((arm, job.seed, outcome))
            if arm not in methods:  # Loaded now, so that pictures show this code although it is edited later.
                methods[arm] = network_method(job.run.load_model().to(planner.device or "cpu"))
    network = f"fine-tuned from {first.start.name}" if first.start else f"{first.settings.size} size"
    data = first.data.train.name + f" under {budget.degradation}" * (budget.degradation != "none")
    results = Results(
        scores=gather_scores(tables),
        arms=[BICUBIC, *study.arms],
        controls=study.controls,
        primary=(tests[0].name, *settings.primary),
        margin=settings.margin,
        condition=study.condition,
        has_verdicts=is_primary,
        budget=f"{budget}, {network}, trained by {budget.optimizer} on {data} in {budget.precision}",
        jobs=jobs,
        tunings=tunings,
        runs=shown,
        reused=reused,
        methods=methods,
        tests=tests,
        failures=failures,
    )
    results.notes = caveats(results)
    return results
