"""Running studies: tune each arm, train the runs that are missing, and collect their scores."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

import torch
from torch import nn

from srcaps_lib.errors import WorkbookError
from srcaps_lib.models.building import model_options
from srcaps_lib.models.layers import Bicubic
from srcaps_lib.upscale.scoring import stored_scores
from srcaps_lib.workbook import runs
from srcaps_lib.workbook.data.cache import ImageSet
from srcaps_lib.workbook.hardware import has_lost_its_gpu
from srcaps_lib.workbook.networks.building import network_at_start
from srcaps_lib.workbook.own_code.fingerprints import fresh_copy
from srcaps_lib.workbook.runs.finding import bicubic_folder, changes_since, closest_in_code, runs_like
from srcaps_lib.workbook.runs.run import Run
from srcaps_lib.workbook.settings.kinds import CONTROL
from srcaps_lib.workbook.storage import digest, numbered
from srcaps_lib.workbook.studies.caveats import caveats
from srcaps_lib.workbook.studies.cost_meter import CostMeter
from srcaps_lib.workbook.studies.crop_choice import chosen_crop
from srcaps_lib.workbook.studies.defaults import Settled, settle, with_lower_rates
from srcaps_lib.workbook.studies.designs import BICUBIC, LINEAR_FILTER, Study
from srcaps_lib.workbook.studies.linear_filter import LinearFilter, linear_filter_folder
from srcaps_lib.workbook.studies.planning import Plan
from srcaps_lib.workbook.studies.results import Replicate, Results
from srcaps_lib.workbook.training.job import Job
from srcaps_lib.workbook.training.running import how_to_resume
from srcaps_lib.workbook.training.starts import as_it_started
from srcaps_lib.workbook.training.trainee import code_of
from srcaps_lib.workbook.workers.completion import Outcome
from srcaps_lib.workbook.workers.pool import open_workers

_MOST_HALVINGS = 2  # Of a rate of ours, at which a run has blown up.
Finished = dict[str, tuple[Job, Outcome]]  # By label.


def run_studies(studies: list[Study], plan: Plan) -> list[Results]:
    """One Results for each. Verdicts are about the last."""
    rounds, announced = count(1), announce_plan(studies, plan)
    with open_workers(plan.settings, plan.capacity) as workers:

        def complete(jobs: dict[str, Job]) -> dict[str, Outcome]:
            plan.check_memory(list(jobs.values()))
            announced.update(announce_retraining(jobs, plan, announced))
            return workers.complete(jobs)

        def try_out(trials: dict[str, Job]) -> dict[str, Outcome]:
            print(f"Tuning, round {next(rounds)}. Trials: {len(trials)}. Times are for this round alone.", flush=True)
            return complete(trials)

        settled = settle(studies, plan, try_out)
        if next(rounds) > 1:
            print("Tuning is done.", *plan_lines([each.study for each in settled], plan), sep="\n", flush=True)
        tried: set[Run] = set()
        for halvings in range(_MOST_HALVINGS + 1):
            jobs = {label: job for each in settled for label, job in each.jobs(plan).items()}
            reused = {job.run for job in jobs.values() if job.run.is_done}
            outcomes = complete(jobs)
            tried |= {job.run for job in jobs.values()}
            lowered = [with_lower_rates(each, plan) if halvings < _MOST_HALVINGS else None for each in settled]
            if not any(lowered):
                break
            settled = [lower or each for lower, each in zip(lowered, settled, strict=True)]
    finished = {label: (job, outcomes[label]) for label, job in jobs.items()}
    abandoned = tried - {job.run for job in jobs.values()}
    # After a CUDA error the scores are on disk, and the CPU can still draw the pictures.
    meter = CostMeter(plan.device if plan.device and not has_lost_its_gpu() else torch.device("cpu"))
    conditions = []
    for each in settled:
        results = _results(each, plan, finished, meter)
        notes = [*plan.notes, *each.notes, *caveats(results)]
        is_last = each is settled[-1]
        conditions.append(replace(results, has_verdicts=is_last, reused=reused, abandoned=abandoned, notes=notes))
    return conditions


def plan_lines(studies: list[Study], plan: Plan) -> Iterator[str]:
    for study in studies:
        for arm, settings in study.arms.items():
            recipe, seeds = plan.job(settings, 0).recipe, len(study.seeds)
            rate = f" at the rate {settings.learning_rate:g}" if settings.learning_rate else ""
            yield (
                f"{study.label(arm)}: {recipe.network_label} with the loss {recipe.loss}, "
                f"{seeds} x {recipe.budget.steps:,} steps{rate}"
            )


def _hints(study: Study) -> Iterator[str]:
    losses, (first, control) = study.request.values_of("loss"), next(iter(study.arms.items()))
    others_lack_it = sum(arm.loss == control.loss for arm in study.arms.values()) > 1
    if first == CONTROL and len(losses) == 1 and losses[0] != control.loss and others_lack_it:
        yield f"The loss {losses[0]} is an arm of its own. For every arm to train on it, give it as control_loss."


def announce_plan(studies: list[Study], plan: Plan) -> set[str]:
    """What each arm is, what was settled for all, and what to know before it begins. Returns what was said."""
    jobs = {label: job for study in studies for label, job in Settled(study, {}).jobs(plan).items()}
    unresumable = (how_to_resume(job.rehearsal.unsaved) for job in jobs.values() if job.rehearsal.unsaved)
    print(
        *dict.fromkeys([*plan_lines(studies, plan), *_hints(studies[0]), *plan.notes, *unresumable]),
        sep="\n",
        flush=True,
    )
    return announce_retraining(jobs, plan)


def announce_retraining(jobs: dict[str, Job], plan: Plan, announced: Collection[str] = ()) -> set[str]:
    """Of the runs that other code has made already. One of those may have taken days. Returns their recipes."""
    lines: dict[str, str] = {}
    for label, job in jobs.items():
        is_news = not job.run.is_started and job.recipe.folder_name not in announced
        if is_news and (earlier := runs_like(plan.outputs, job.recipe, job.seed)):
            closest = closest_in_code(earlier, job.rehearsal.pieces)
            changed = changes_since(closest, job.rehearsal.pieces)
            line = f"{label} is trained again: since {closest.folder.parent.name}, this has changed: {changed}."
            lines.setdefault(job.recipe.folder_name, line)
    if lines:
        print("To keep the runs that other code made, stop now and add -p reuse any.", flush=True)
        print(*lines.values(), sep="\n", flush=True)
    return set(lines)


def _reference(
    name: str, network: nn.Module, folder: Path, tests: tuple[ImageSet, ...], plan: Plan, device: torch.device
) -> Replicate:
    with runs.locked(folder):
        scores = stored_scores(folder, lambda: network, tests, plan.metrics, device)
    return Replicate(name, None, scores, network=network)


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
        job, outcome = finished[study.label(arm, f"seed {seed}")]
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


def _results(settled: Settled, plan: Plan, finished: Finished, meter: CostMeter) -> Results:
    study, tunings, settings = settled.study, settled.tunings, settled.study.settings
    jobs = {arm: plan.job(own, study.seeds[0]) for arm, own in study.arms.items()}
    first = next(iter(jobs.values()))
    tests = first.data.tests
    budget = first.recipe.budget
    replicates = [_reference(BICUBIC, Bicubic(settings.scale), bicubic_folder(plan.outputs), tests, plan, meter.device)]
    if not budget.is_smoke_test:
        linear = LinearFilter.fitted(first.data.train, budget.degradation)
        folder = linear_filter_folder(plan.outputs, budget)
        with runs.locked(folder):
            linear.store_in(folder)
        replicates.append(_reference(LINEAR_FILTER, linear, folder, tests, plan, meter.device))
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
        rate_trials=settled.rate_trials,
        arms_at_our_rates=set(settled.rate_groups),
        tuned_settings={tuning.name for tuning in tunings.values()},
        labels=settings.labels,
        crop=chosen_crop(settings.crop, tests),
        meter=meter,
    )
