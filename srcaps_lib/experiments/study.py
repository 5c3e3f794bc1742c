"""Running studies: tune each arm, train the runs that are missing, and collect their scores."""

from collections.abc import Callable
from functools import partial
from itertools import count

import torch

from srcaps_lib import runs
from srcaps_lib.base.files import digest, numbered
from srcaps_lib.config import Settings
from srcaps_lib.data.cache import ImageSet
from srcaps_lib.experiments.caveats import caveats
from srcaps_lib.experiments.cost_meter import CostMeter, shape_of
from srcaps_lib.experiments.crop_choice import chosen_crop
from srcaps_lib.experiments.designs import BICUBIC, Study, setting_label
from srcaps_lib.experiments.journal import entry_of, record, which_look
from srcaps_lib.experiments.planning import Planner
from srcaps_lib.experiments.results import Draw, Results
from srcaps_lib.experiments.tuning import Tuning, next_trials, tunings_of
from srcaps_lib.models import model_options
from srcaps_lib.models.layers import Bicubic
from srcaps_lib.runs.finding import bicubic_folder, first_config, why_not_reused
from srcaps_lib.training.completion import Outcome
from srcaps_lib.training.job import Job
from srcaps_lib.training.starts import as_it_started
from srcaps_lib.training.workers import open_workers
from srcaps_lib.upscale.scoring import stored_scores

Tunings = dict[str, Tuning]
Finished = dict[str, tuple[Job, Outcome]]  # By label.


def _label(study: Study, arm: str, which: str) -> str:
    return ", ".join(filter(None, (study.condition, arm, which)))


def run_studies(studies: list[Study], planner: Planner) -> list[Results]:
    """One Results for each. Verdicts are about the last."""
    plans = [(study, tunings_of(study, planner)) for study in studies]
    rounds = count(1)
    announce_plan(studies, planner)
    with open_workers(planner.settings, planner.capacity) as workers:

        def complete(jobs: dict[str, Job]) -> dict[str, Outcome]:
            planner.check_memory(list(jobs.values()))
            return workers.complete(jobs)

        def try_out(trials: dict[str, Job]) -> dict[str, Outcome]:
            print(f"Tuning, round {next(rounds)}. Trials: {len(trials)}. Times are for this round alone.", flush=True)
            return complete(trials)

        was_tuned = tune(plans, try_out)
        jobs: dict[str, Job] = {}
        for study, tunings in plans:
            jobs |= jobs_of(study, planner, tunings)
        if was_tuned:
            print(f"Tuning is done. Runs that compare the arms: {len(jobs)}.", flush=True)
        reused = {job.run for job in jobs.values() if job.run.is_done}
        outcomes = complete(jobs)
    finished = {label: (job, outcomes[label]) for label, job in jobs.items()}
    conditions = [_results(study, tunings, planner, finished, reused) for study, tunings in plans]
    for results in conditions[:-1]:
        results.has_verdicts = False
    last, seeds = conditions[-1], len(studies[-1].seeds)
    last.look = planner.settings.look or which_look(planner.outputs, last, seeds)
    for results in conditions:
        results.meter = last.meter
        record(planner.outputs, entry_of(results, seeds))
    return conditions


def announce_plan(studies: list[Study], planner: Planner) -> None:
    """What the planner settled, and why an arm that looks as before is trained again."""
    for note in planner.notes:
        print(note, flush=True)
    for study in studies:
        for arm, settings in study.arms.items():
            job = planner.job(settings, 0)
            if first_config(job.recipe_folder):
                continue
            if reason := why_not_reused(planner.outputs, job.recipe, job.code):
                print(f"{_label(study, arm, '')} is trained again: {reason}.", flush=True)


def tune(
    plans: list[tuple[Study, Tunings]], complete: Callable[[dict[str, Job]], dict[str, Outcome] | None]
) -> dict[str, Job]:
    """Round by round, all conditions together, until done or `complete` gives None. Returns the trials."""
    jobs: dict[str, Job] = {}
    while trials := _next_round(plans):
        batch = {label: tuning.job(place) for label, (tuning, place) in trials.items()}
        jobs |= batch
        outcomes = complete(batch)
        if outcomes is None:
            break
        for label, (tuning, place) in trials.items():
            tuning.record(place, outcomes[label])
    return jobs


def _next_round(plans: list[tuple[Study, Tunings]]) -> dict[str, tuple[Tuning, float]]:
    trials = {}
    for study, tunings in plans:
        for arm, place in next_trials(tunings):
            tuning = tunings[arm]
            label = _label(study, arm, "trial of " + setting_label(tuning.name, tuning.value(place)))
            trials[label] = tuning, place
    return trials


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


def _bicubic(settings: Settings, tests: tuple[ImageSet, ...], planner: Planner) -> Draw:
    folder = bicubic_folder(settings.outputs)
    with runs.locked(folder):
        scores = stored_scores(
            folder, partial(Bicubic, settings.scale), tests, planner.metrics, planner.device or "cpu"
        )
    return Draw(BICUBIC, None, scores, network=Bicubic(settings.scale))


def _names_of_starts(jobs: dict[str, Job]) -> dict[str, str]:
    """For each fine-tuned arm."""
    names: dict[str, str] = {}  # By the start's identity.
    for job in jobs.values():
        if job.start and job.start.identity not in names:
            taken = [*jobs, *names.values()]
            names[job.start.identity] = next(n for n in numbered(f"{job.start.name} (start)") if n not in taken)
    return {arm: names[job.start.identity] for arm, job in jobs.items() if job.start}


def _draws_of_start(name: str, jobs: list[Job], planner: Planner) -> list[Draw]:
    """The network before any training. `jobs` are the seeds of one arm that began from it."""
    draws = []
    for job in jobs:
        start = job.start
        assert start
        recipe = as_it_started(job.recipe, start)
        network = recipe.network_at_start(job.seed, start.trained)
        network.eval().to(planner.device or "cpu")
        folder = planner.outputs / "starts" / digest([job.recipe_folder.name, start.checksum, job.seed])
        with runs.locked(folder):
            scores = stored_scores(folder, lambda: network, job.data.tests, planner.metrics, planner.device or "cpu")  # noqa: B023
        if not start.first_of_seeds:
            return [Draw(name, None, scores, network=network, shape=shape_of(recipe))]
        draws.append(Draw(name, job.seed, scores, network=network, shape=shape_of(recipe)))
    return draws


def _draws_of(arm: str, study: Study, planner: Planner, finished: Finished) -> list[Draw]:
    draws: list[Draw] = []
    for seed in study.seeds:
        job, outcome = finished[_label(study, arm, f"seed {seed}")]
        if isinstance(outcome, str):
            has_curves = job.run.divergence and job.run.is_started
            draws.append(Draw(arm, seed, run=job.run if has_curves else None, failure=outcome))
        elif any(draw.network for draw in draws):
            draws.append(Draw(arm, seed, outcome, job.run, origin=job.run.config.origin))
        else:  # Loaded now, so that pictures show this code although it is edited later.
            network = job.run.load_model().to(planner.device or "cpu")
            draws.append(Draw(arm, seed, outcome, job.run, network, origin=job.run.config.origin))
    return draws


def _budget_in_words(job: Job) -> str:
    budget = job.recipe.budget
    if job.start:
        network = f"fine-tuned from {job.start.name}"
    elif model_options(job.recipe.model, "tiny") == model_options(job.recipe.model, "paper"):
        network = f"{budget.start} start"
    else:
        network = f"{job.settings.size} size, {budget.start} start"
    data = job.data.train.name
    if budget.degradation != "none":
        data += f" under {budget.degradation}"
    return f"{budget}, {network}, trained by {budget.optimizer} on {data} in {budget.precision}"


def _results(study: Study, tunings: Tunings, planner: Planner, finished: Finished, reused: set[runs.Run]) -> Results:
    settings = study.settings
    jobs = {arm: planner.job(tunings[arm].chosen if arm in tunings else own, 0) for arm, own in study.arms.items()}
    first = next(iter(jobs.values()))
    tests = first.data.tests
    draws = [_bicubic(settings, tests, planner)]
    starts = _names_of_starts(jobs)
    for name in dict.fromkeys(starts.values()):
        arm = next(arm for arm in starts if starts[arm] == name)
        draws += _draws_of_start(name, [planner.job(study.arms[arm], seed) for seed in study.seeds], planner)
    for arm in study.arms:
        if arm in tunings and tunings[arm].problem:
            draws.append(Draw(arm, runs.TRIAL_SEED, failure=tunings[arm].problem))
        else:
            draws += _draws_of(arm, study, planner, finished)
    controls = dict(study.controls)
    for arm, name in starts.items():
        # A lone fine-tuned run is measured by what it adds to its start.
        if controls.get(arm) == BICUBIC and not jobs[arm].changes_scale:
            controls[arm] = name
    results = Results(
        draws,
        controls,
        primary=(tests[0].name, *settings.primary),
        tests=tests,
        margin=settings.margin,
        condition=study.condition,
        position=study.position,
        is_smoke_test=planner.is_smoke_test,
        starts=starts,
        budget=_budget_in_words(first),
        jobs=jobs,
        tunings=tunings,
        tuned_settings={tuning.name for tuning in tunings.values()},
        crop=chosen_crop(settings.crop, tests),
        meter=CostMeter(planner.device or torch.device("cpu")),
        reused=reused,
    )
    results.notes = [*planner.notes, *caveats(results)]
    return results
