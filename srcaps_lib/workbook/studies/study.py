"""Running studies: tune each arm, train the runs that are missing, and collect their scores."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count

import torch

from srcaps_lib.errors import WorkbookError
from srcaps_lib.models import model_options
from srcaps_lib.models.layers import Bicubic
from srcaps_lib.upscale.scoring import stored_scores
from srcaps_lib.workbook import runs
from srcaps_lib.workbook.data.cache import ImageSet
from srcaps_lib.workbook.hardware import has_lost_its_gpu
from srcaps_lib.workbook.networks.building import network_at_start
from srcaps_lib.workbook.own_code.fingerprints import fresh_copy
from srcaps_lib.workbook.runs.finding import bicubic_folder, changes_since, runs_like
from srcaps_lib.workbook.settings import Settings
from srcaps_lib.workbook.storage import digest, numbered
from srcaps_lib.workbook.studies.caveats import caveats
from srcaps_lib.workbook.studies.cost_meter import CostMeter
from srcaps_lib.workbook.studies.crop_choice import chosen_crop
from srcaps_lib.workbook.studies.designs import BICUBIC, Study, setting_label
from srcaps_lib.workbook.studies.journal import record
from srcaps_lib.workbook.studies.planning import Plan
from srcaps_lib.workbook.studies.results import Replicate, Results
from srcaps_lib.workbook.studies.tuning import Tuning, next_trials, tunings_of
from srcaps_lib.workbook.training.job import Job
from srcaps_lib.workbook.training.running import how_to_resume
from srcaps_lib.workbook.training.starts import as_it_started
from srcaps_lib.workbook.training.trainee import code_of
from srcaps_lib.workbook.workers.completion import Outcome
from srcaps_lib.workbook.workers.pool import open_workers

Tunings = dict[str, Tuning]
Finished = dict[str, tuple[Job, Outcome]]  # By label.


def _label(study: Study, arm: str, which: str = "") -> str:
    return ", ".join(filter(None, (str(study.condition), arm, which)))


def run_studies(studies: list[Study], plan: Plan) -> list[Results]:
    """One Results for each. Verdicts are about the last."""
    plans = [(study, tunings_of(study, plan)) for study in studies]
    rounds = count(1)
    announce_plan(studies, plan)
    with open_workers(plan.settings, plan.capacity) as workers:

        def complete(jobs: dict[str, Job]) -> dict[str, Outcome]:
            plan.check_memory(list(jobs.values()))
            announce_retraining(jobs, plan)
            return workers.complete(jobs)

        def try_out(trials: dict[str, Job]) -> dict[str, Outcome]:
            print(f"Tuning, round {next(rounds)}. Trials: {len(trials)}. Times are for this round alone.", flush=True)
            return complete(trials)

        was_tuned = tune(plans, try_out)
        jobs: dict[str, Job] = {}
        for study, tunings in plans:
            jobs |= jobs_of(study, plan, tunings)
        if was_tuned:
            print(f"Tuning is done. Runs that compare the arms: {len(jobs)}.", flush=True)
        reused = {job.run for job in jobs.values() if job.run.is_done}
        outcomes = complete(jobs)
    finished = {label: (job, outcomes[label]) for label, job in jobs.items()}
    # After a CUDA error the scores are on disk, and the CPU can still draw the pictures.
    meter = CostMeter(plan.device if plan.device and not has_lost_its_gpu() else torch.device("cpu"))
    conditions = []
    for study, tunings in plans:
        results = _results(study, tunings, plan, finished, meter)
        notes = [*plan.notes, *caveats(results)]
        conditions.append(replace(results, has_verdicts=study is studies[-1], reused=reused, notes=notes))
        record(plan.outputs, conditions[-1], len(study.seeds))
    return conditions


def announce_plan(studies: list[Study], plan: Plan) -> None:
    """What was settled for all arms, and which of them could not resume."""
    jobs = [plan.job(arm, 0) for study in studies for arm in study.arms.values()]
    unresumable = (how_to_resume(job.rehearsal.unsaved) for job in jobs if job.rehearsal.unsaved)
    for line in dict.fromkeys([*plan.notes, *unresumable]):
        print(line, flush=True)


def announce_retraining(jobs: dict[str, Job], plan: Plan) -> None:
    """Of the runs that other code has made already. One of those may have taken days."""
    lines: dict[str, str] = {}
    for label, job in jobs.items():
        if not job.run.is_started and (earlier := runs_like(plan.outputs, job.recipe, job.seed)):
            changed = changes_since(earlier[0], job.rehearsal.pieces)
            line = f"{label} is trained again: since {earlier[0].folder.parent.name}, this has changed: {changed}."
            lines.setdefault(job.recipe.folder_name, line)
    if lines:
        print("To keep the runs that other code made, stop now and add -p reuse any.", flush=True)
        print(*lines.values(), sep="\n", flush=True)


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


def jobs_of(study: Study, plan: Plan, tunings: Tunings | None = None) -> dict[str, Job]:
    """By label, and seed by seed, so that a study that is cut short has whole pairs."""
    tuned = {arm: tuning for arm, tuning in (tunings or {}).items() if tuning.scores}
    arms = study.arms | {arm: tuning.chosen for arm, tuning in tuned.items()}
    return {
        _label(study, arm, f"seed {seed}"): plan.job(settings, seed)
        for seed in study.seeds
        for arm, settings in arms.items()
        if not (arm in tuned and tuned[arm].problem)
    }


def _bicubic(settings: Settings, tests: tuple[ImageSet, ...], plan: Plan, device: torch.device) -> Replicate:
    folder = bicubic_folder(settings.outputs)
    with runs.locked(folder):
        scores = stored_scores(folder, partial(Bicubic, settings.scale), tests, plan.metrics, device)
    return Replicate(BICUBIC, None, scores, network=Bicubic(settings.scale))


def _names_of_starts(jobs: dict[str, Job]) -> dict[str, str]:
    """For each fine-tuned arm."""
    names: dict[str, str] = {}  # By the start's identity.
    for job in jobs.values():
        if job.start and job.start.identity not in names:
            taken = [*jobs, *names.values()]
            names[job.start.identity] = next(n for n in numbered(f"{job.start.name} (start)") if n not in taken)
    return {arm: names[job.start.identity] for arm, job in jobs.items() if job.start}


def _replicates_of_start(name: str, jobs: list[Job], plan: Plan, device: torch.device) -> list[Replicate]:
    """The network before any training. `jobs` are the seeds of one arm that began from it."""
    replicates = []
    for job in jobs:
        start = job.start
        assert start
        recipe = as_it_started(job.recipe, start)
        with fresh_copy(code_of(job.recipe)):
            network = network_at_start(recipe, job.seed, start.trained).eval().to(device)
        folder = plan.outputs / "starts" / digest([job.recipe.folder_name, start.checksum, job.seed])
        with runs.locked(folder):
            scores = stored_scores(folder, lambda: network, job.data.tests, plan.metrics, device)  # noqa: B023
        if not start.first_of_seeds:
            return [Replicate(name, None, scores, network=network, shape=recipe.network_key)]
        replicates.append(Replicate(name, job.seed, scores, network=network, shape=recipe.network_key))
    return replicates


def _replicates_of(arm: str, study: Study, device: torch.device, finished: Finished) -> list[Replicate]:
    replicates: list[Replicate] = []
    for seed in study.seeds:
        job, outcome = finished[_label(study, arm, f"seed {seed}")]
        if isinstance(outcome, str):
            has_curves = job.run.divergence and job.run.is_started
            replicates.append(Replicate(arm, seed, run=job.run if has_curves else None, failure=outcome))
        elif any(replicate.network for replicate in replicates):
            replicates.append(Replicate(arm, seed, outcome, job.run, origin=job.run.config.start_origin))
        else:  # Loaded now, so that pictures show this code although it is edited later.
            network = None
            with suppress(WorkbookError):  # Under `reuse any` its code may compute something else by now.
                network = job.run.load_as_trained().to(device)
            replicates.append(Replicate(arm, seed, outcome, job.run, network, origin=job.run.config.start_origin))
    return replicates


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


def _results(study: Study, tunings: Tunings, plan: Plan, finished: Finished, meter: CostMeter) -> Results:
    settings = study.settings
    jobs = {arm: plan.job(tunings[arm].chosen if arm in tunings else own, 0) for arm, own in study.arms.items()}
    first = next(iter(jobs.values()))
    tests = first.data.tests
    replicates = [_bicubic(settings, tests, plan, meter.device)]
    starts = _names_of_starts(jobs)
    for name in dict.fromkeys(starts.values()):
        arm = next(arm for arm in starts if starts[arm] == name)
        replicates += _replicates_of_start(
            name, [plan.job(study.arms[arm], seed) for seed in study.seeds], plan, meter.device
        )
    for arm in study.arms:
        if arm in tunings and tunings[arm].problem:
            replicates.append(Replicate(arm, runs.TUNING_SEED, failure=tunings[arm].problem))
        else:
            replicates += _replicates_of(arm, study, meter.device, finished)
    controls = dict(study.controls)
    for arm, name in starts.items():
        # A lone fine-tuned run is measured by what it adds to its start.
        if controls.get(arm) == BICUBIC and not jobs[arm].changes_scale:
            controls[arm] = name
    return Results(
        replicates,
        controls,
        primary=(tests[0].name, *settings.primary),
        tests=tests,
        margin=settings.margin_in_use,
        condition=study.condition,
        look=settings.look,
        starts=starts,
        budget=_budget_in_words(first),
        jobs=jobs,
        tunings=tunings,
        tuned_settings={tuning.name for tuning in tunings.values()},
        crop=chosen_crop(settings.crop, tests),
        meter=meter,
    )
