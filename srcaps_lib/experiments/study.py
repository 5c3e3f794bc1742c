"""Arms times seeds: check everything first, then train what is missing and score it."""

import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import torch

from srcaps_lib import runs
from srcaps_lib.base.errors import BusyError, SettingsError, TrainingError, WorkbookError, WriteError
from srcaps_lib.base.hardware import DTYPES, best_precision, find_device
from srcaps_lib.base.progress import Progress
from srcaps_lib.config import Settings
from srcaps_lib.data.cache import ImageSet
from srcaps_lib.data.splits import Splits, load_splits
from srcaps_lib.experiments.results import BICUBIC, ArmScores, Failure, Results, gather_scores
from srcaps_lib.metrics import fits, missing_reason
from srcaps_lib.models.layers import Bicubic
from srcaps_lib.runs.recipe import Recipe
from srcaps_lib.training.distributed import train_on_devices
from srcaps_lib.training.job import Job
from srcaps_lib.training.loggers import check_loggers
from srcaps_lib.training.loop import Observer, train
from srcaps_lib.training.rehearsal import rehearse
from srcaps_lib.upscale.scoring import Method, network_method, stored_scores

Outcome: TypeAlias = pd.DataFrame | str  # A run's scores, or why it has none.


@dataclass(frozen=True)
class Study:
    settings: Settings
    data: Splits
    recipes: dict[str, Recipe]
    controls: dict[str, str]
    seeds: tuple[int, ...]

    @cached_property
    def jobs(self) -> dict[tuple[str, int], Job]:
        """Seed by seed, so that a study that is cut short has whole pairs."""
        return {
            (arm, seed): Job(recipe, seed, self.data, self.settings, self.settings.outputs)
            for seed in self.seeds
            for arm, recipe in self.recipes.items()
        }

    @property
    def identity(self) -> list[str]:
        """Changes with the data's content and with users' own code, which the settings do not show."""
        return [
            *(recipe.folder_name for recipe in self.recipes.values()),
            *(test.fingerprint for test in self.data.tests),
        ]

    @property
    def run_folders(self) -> list[Path]:
        return [job.run.folder for job in self.jobs.values()]

    @property
    def question(self) -> str:
        ideas, model = list(self.controls), next(iter(self.recipes.values())).model
        model = "SRCaps" if model == "srcaps" else model
        return f"Does {ideas[0]} help {model}?" if len(ideas) == 1 else f"Which of {len(ideas)} ideas help {model}?"

    @property
    def budget(self) -> str:
        budget = next(iter(self.recipes.values())).budget
        return f"{budget}, {self.settings.size} size, trained on {self.data.train.name} in {budget.precision}"


def load_data(settings: Settings) -> Splits:
    if not settings.ray_address:
        find_device(settings.device)  # Decoding can take minutes; a wrong device should not wait for it.
    return load_splits(
        settings.train_data,
        settings.validation_data,
        settings.test_data,
        scale=settings.scale,
        patch_size=settings.patch_size,
        exclude=settings.exclude,
        holdout=settings.holdout,
        validation_images=settings.validation_images,
        cache_folder=settings.cache_folder,
    )


def plan(
    settings: Settings, data: Splits, recipes: dict[str, Recipe], controls: dict[str, str], seeds: tuple[int, ...]
) -> Study:
    """Refuses whatever would fail later, and gives all arms one precision."""
    check_loggers(settings.loggers)
    _check_primary(settings, data.tests[0])
    if settings.devices > 1:
        device = find_device(settings.device)
        present = {"cuda": torch.cuda.device_count() - (device.index or 0), "cpu": settings.devices}.get(device.type, 1)
        if settings.devices > present:
            raise SettingsError(f"devices is {settings.devices}, but only {present} can be used from {device} on.")
    for recipe in recipes.values():
        rehearse(recipe)
    precision = choose_precision(settings, list(recipes.values()), seeds)
    if precision == "float16" and settings.optimizer in ("Muon", "LBFGS"):
        raise SettingsError(
            f"{settings.optimizer} cannot use float16's loss scaling. Set precision to float32 or bf16."
        )
    return Study(settings, data, {arm: r.with_precision(precision) for arm, r in recipes.items()}, controls, seeds)


def _check_primary(settings: Settings, images: ImageSet) -> None:
    protocol, metric = settings.primary
    if not fits(max(map(images.shorter_side, images.entries)), images.scale, protocol, metric):
        raise SettingsError(f"primary_metric {metric} fits no image of {images.name}: {missing_reason(metric)}.")


def choose_precision(settings: Settings, recipes: list[Recipe], seeds: tuple[int, ...]) -> str:
    """Under `auto`, runs that exist keep their precision, also on another machine, and new arms join them."""
    if settings.precision != "auto":
        return settings.precision

    def started(precision: str) -> int:
        planned = (runs.Run.of(settings.outputs, r.with_precision(precision), seed) for r in recipes for seed in seeds)
        return sum(run.is_started for run in planned)

    if settings.ray_address:
        from srcaps_lib.training.cluster import cluster_precision

        return max([cluster_precision(settings), *DTYPES], key=started)
    return max([best_precision(find_device(settings.device)), *DTYPES], key=started)


def complete(job: Job, observe: Observer | None = None, wait: bool = True) -> Outcome:
    """Bring one run to its scores. Its failure is returned, so that it does not cost the other runs."""
    run, observe = job.run, observe or (lambda step, history: None)
    with runs.locked(run.folder, wait):
        try:
            if run.is_started:
                _ = run.config  # Refuses a newer format before anything is written.
            if reason := run.divergence:
                return reason
            if not run.is_done:
                (train_on_devices if job.settings.devices > 1 else train)(job, observe)
            run.check_records()  # Found here, damage costs this arm; found by a view, it would cost the report.
            run.read_weights()
            load = cache(lambda: run.load_model().to(find_device(job.settings.device)))
            return stored_scores(run.folder, load, job.data.tests, job.settings.protocols)
        except WriteError:
            raise
        except Exception as error:
            if not isinstance(error, TrainingError):
                run.log("failed: " + traceback.format_exc())
            return str(error) if isinstance(error, WorkbookError) else f"{type(error).__name__}: {error}"


def _complete_here(jobs: dict[Any, Job], observe: Callable[..., None]) -> Iterator[tuple[Any, Outcome]]:
    """Runs that another process holds wait until last, so two jobs with one study share the work."""
    busy = []
    for key, job in jobs.items():
        try:
            yield key, complete(job, partial(observe, key), wait=False)
        except BusyError:
            busy.append(key)
    for key in busy:
        print(f"Waiting for another process to finish {key[0]}, seed {key[1]}.", flush=True)
        yield key, complete(jobs[key], partial(observe, key))


def run_study(study: Study) -> Results:
    settings, jobs = study.settings, study.jobs
    reused = {key for key, job in jobs.items() if job.run.is_done}
    progress = Progress(len(jobs))
    progress.shares.update(dict.fromkeys(reused, 1.0))

    def observe(key: tuple[str, int], step: int, history: object) -> None:
        progress.update(key, step / settings.steps, f"{key[0]}, seed {key[1]}: step {step:,} of {settings.steps:,}")

    tables: list[ArmScores] = [(BICUBIC, None, bicubic_scores(settings, study.data.tests))]
    if settings.uses_ray:
        from srcaps_lib.training.cluster import spread

        finished = spread(complete, jobs, settings, observe)
    else:
        finished = _complete_here(jobs, observe)
    outcomes = {}
    for key, outcome in finished:
        outcomes[key] = outcome
        ending = f"failed. {outcome}" if isinstance(outcome, str) else "reused" if key in reused else "finished"
        progress.finish(key, f"{key[0]}, seed {key[1]}: {ending}")
    return _collect(study, {key: outcomes[key] for key in jobs}, tables)


def bicubic_scores(settings: Settings, tests: tuple[ImageSet, ...]) -> pd.DataFrame:
    folder = runs.bicubic_folder(settings.outputs)
    with runs.locked(folder):
        return stored_scores(folder, partial(Bicubic, settings.scale), tests, settings.protocols)


def run_method(run: runs.Run, device: str) -> Method:
    """Loads the weights only if a picture is asked for."""
    load = cache(lambda: network_method(run.load_model().to(find_device(device))))
    return lambda images, entry: load()(images, entry)


def _collect(study: Study, outcomes: dict[tuple[str, int], Outcome], tables: list[ArmScores]) -> Results:
    settings, jobs = study.settings, study.jobs
    methods, failures = {BICUBIC: network_method(Bicubic(settings.scale))}, []
    shown: dict[str, list[runs.Run]] = {arm: [] for arm in study.recipes}
    for (arm, seed), outcome in outcomes.items():
        run = jobs[arm, seed].run
        if isinstance(outcome, str):
            failures.append(Failure(arm, seed, outcome))
            if not run.is_done:  # A finished run that failed has damaged files.
                shown[arm].append(run)
        else:
            shown[arm].append(run)
            tables.append((arm, seed, outcome))
            methods.setdefault(arm, run_method(run, "cpu" if settings.ray_address else settings.device))
    return Results(
        scores=gather_scores(tables),
        arms=[BICUBIC, *study.recipes],
        controls=study.controls,
        primary=(study.data.tests[0].name, *settings.primary),
        budget=study.budget,
        runs=shown,
        methods=methods,
        tests=study.data.tests,
        failures=failures,
        notes=[*study.data.notes, *_start_notes(study)],
    )


def _start_notes(study: Study) -> list[str]:
    if study.settings.start == "random":
        return []
    with torch.random.fork_rng(devices=[]):
        recipes = {
            recipe.model: recipe for recipe in study.recipes.values() if f"model {recipe.model}" in recipe.definitions
        }
        lacking = [name for name, recipe in recipes.items() if not hasattr(recipe.build(), "start_as_interpolator")]
    return [f"{name} has no interpolating start, so it starts from random weights." for name in lacking]
