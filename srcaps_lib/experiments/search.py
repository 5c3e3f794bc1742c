"""Hyperparameter search with Ray Tune's ASHA, scored on validation images alone."""

import math
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd
import torch
import yaml

from srcaps_lib import runs
from srcaps_lib.base import files
from srcaps_lib.base.errors import SettingsError, TrainingError
from srcaps_lib.base.progress import Progress
from srcaps_lib.config import MODEL_OPTIONS, Settings, find_metric, load_settings
from srcaps_lib.data.cache import refuse
from srcaps_lib.data.splits import Splits
from srcaps_lib.experiments.designs import training_choices
from srcaps_lib.experiments.results import CONTROL
from srcaps_lib.experiments.space import extremes, read_space
from srcaps_lib.experiments.study import Study, load_data, plan
from srcaps_lib.metrics import METRICS, PROTOCOLS, fits, missing_reason
from srcaps_lib.runs.recipe import Recipe, make_recipe
from srcaps_lib.training import cluster
from srcaps_lib.training.job import Job
from srcaps_lib.training.loop import train
from srcaps_lib.training.rehearsal import rehearse
from srcaps_lib.training.shipping import pack, unpack

TRIAL_SEED = 1000  # Past every seed of a study, so the winner is confirmed on seeds that did not choose it.
WINNER = "winner"
_ONLY_FOR_STUDIES = (
    "output_dir",
    "name",
    "seeds",
    "space",
    "trials",
    "objective",
    "workers",
    "ray_address",
    "gpus_per_run",
)


@dataclass(frozen=True)
class Search:
    settings: Settings
    data: Splits
    space: dict[str, Any]
    precision: str
    outputs: Path  # Resolved here, because Tune runs each trial in a folder of its own.

    @property
    def objective(self) -> tuple[str, str]:
        return find_metric(self.settings.objective, tuple(PROTOCOLS))

    @cached_property
    def folder(self) -> Path:
        images = self.data.validation.fingerprint
        recipes = [self.recipe({}), *(self.recipe({"loss": loss}) for loss in self.space.get("loss", ()))]
        identity = [
            [recipe.folder_name for recipe in recipes],
            self.space,
            self.objective,
            images,
            self.settings.validations,
        ]
        return self.outputs / "searches" / files.digest(identity)

    def recipe(self, values: dict[str, Any]) -> Recipe:
        settings = self.settings.changed(**values)
        return make_recipe(settings, self.data.train, *training_choices(settings)).with_precision(self.precision)

    def job(self, values: dict[str, Any]) -> Job:
        return Job(self.recipe(values), TRIAL_SEED, self.data, self.settings, self.folder, self.objective)


@dataclass(frozen=True)
class Trials:
    search: Search
    values: dict[str, dict[str, Any]]  # By trial.
    reports: pd.DataFrame  # trial, step, objective

    @cached_property
    def standings(self) -> pd.DataFrame:
        """Each trial's last report: those that ran longest first, the best first among them, and diverged ones last."""
        last = self.reports.sort_values("step").groupby("trial").tail(1)
        last = last.assign(diverged=[bool(self.search.job(self.values[name]).run.divergence) for name in last.trial])
        ascending = not METRICS[self.search.objective[1]].higher_is_better
        return last.sort_values(["diverged", "step", "objective", "trial"], ascending=[True, False, ascending, True])

    @property
    def winner(self) -> str:
        return self.standings.trial.iloc[0]

    def save_winner(self, folder: Path) -> Path:
        """A file for `papermill notebooks/train.ipynb -f`."""
        settings = self.search.settings.changed(**self.values[self.winner])
        preset = load_settings(preset=settings.preset).model_dump(mode="json")
        chosen = settings.model_dump(mode="json", exclude=set(_ONLY_FOR_STUDIES))
        kept = {name: value for name, value in chosen.items() if name == "preset" or value != preset[name]}
        plain = {
            name: value[0] if isinstance(value, list) and len(value) == 1 else value for name, value in kept.items()
        }
        files.write_file(folder / "winner.yaml", yaml.safe_dump(plain, sort_keys=False))
        return folder / "winner.yaml"


def plan_search(settings: Settings) -> Search:
    cluster.require_ray()
    space, data = read_space(settings), load_data(settings)
    base = make_recipe(settings, data.train, *training_choices(settings))
    precision = (
        plan(settings, data, {CONTROL: base}, {}, tuple(range(settings.seeds))).recipes[CONTROL].budget.precision
    )
    search = Search(settings, data, space, precision, settings.outputs)
    protocol, metric = search.objective
    pictures = data.validation
    small = [e.name for e in pictures.entries if not fits(pictures.shorter_side(e), settings.scale, protocol, metric)]
    shared = [same for images in (data.train, *data.tests) for same in data.validation.shared_with(images)]
    refuse(
        [f"The objective cannot be computed on {name}: {missing_reason(metric)}." for name in small]
        + [f"A search needs validation pictures of its own: {same}" for same in shared]
    )
    _check_choices(search)
    return search


def _check_choices(search: Search) -> None:
    """Every choice is tried alone, and every size with every variant, since variants need certain sizes."""
    variants = [{"variant": variant} for variant in search.space.get("variant", ())] or [{}]
    for name, values in search.space.items():
        for value, variant in product(extremes(name, values), variants if name in MODEL_OPTIONS else [{}]):
            choice = {name: value} | variant
            try:
                recipe = search.recipe(choice)
                if isinstance(value, str):
                    rehearse(recipe)
                else:
                    with torch.random.fork_rng(devices=[]):
                        recipe.build()
            except SettingsError as error:
                raise SettingsError(f"The search space allows {choice}, which cannot run. {error}") from None


def _trial(values: dict[str, Any], packed: bytes, threads: int) -> None:
    """Reports what the trial's run has recorded, then trains on. So a repeated search replays, and resumes."""
    from ray import tune

    torch.set_num_threads(threads)
    job, reported = unpack(packed).job(values), 0

    def report(step: int, history: list[dict[str, Any]]) -> None:
        nonlocal reported
        for row in history:
            if row["step"] > reported and not math.isnan(row.get("validation_objective", math.nan)):
                reported = row["step"]
                tune.report({"step": reported, "objective": row["validation_objective"]})

    with runs.locked(job.run.folder):
        report(0, job.run.history.to_dict("records"))
        if not (job.run.is_done or job.run.divergence):
            with suppress(TrainingError):
                train(job, report)
    if not reported:
        tune.report({"step": 0, "objective": math.nan})


def run_search(search: Search) -> Trials:
    settings = search.settings
    record = search.folder / f"trials-{settings.trials}.json"
    with runs.locked(search.folder):
        if not record.exists():
            files.write_json(record, _tune(search))
    trials = files.read_json(record)
    tables = []
    for name, trial in trials.items():
        history = search.job(trial["values"]).run.history.reindex(columns=["step", "validation_objective"]).dropna()
        history = history[history.step <= trial["last_step"]]
        tables.append(history.rename(columns={"validation_objective": "objective"}).assign(trial=name))
    result = Trials(
        search, {name: trial["values"] for name, trial in trials.items()}, pd.concat(tables, ignore_index=True)
    )
    if result.standings.diverged.all():
        raise TrainingError("Every trial diverged before its last step. Lower the space's learning rates.")
    return result


def _tune(search: Search) -> dict[str, Any]:
    settings, progress = search.settings, Progress(search.settings.trials)
    quiet = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "RAY_AIR_NEW_OUTPUT": "0", "TUNE_DISABLE_SIGINT_HANDLER": "1"}
    with cluster.connected(settings) as resources, patch.dict(os.environ, quiet):
        from ray import tune
        from ray.tune.schedulers import ASHAScheduler
        from ray.tune.search.basic_variant import BasicVariantGenerator

        class ShowProgress(tune.Callback):
            def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: Any, **info: Any) -> None:
                progress.update(trial.trial_id, result["step"] / settings.steps, f"step {result['step']:,} of a trial")

            def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
                progress.finish(trial.trial_id, f"a trial ended at step {trial.last_result['step']:,}")

        def domain(values: Any) -> Any:
            if isinstance(values, list):
                return tune.choice(values)
            return tune.uniform(*values["uniform"]) if "uniform" in values else tune.loguniform(*values["log_uniform"])

        shutil.rmtree(search.folder / "tune", ignore_errors=True)  # The trials' own runs are what resumes.
        trainable = tune.with_parameters(_trial, packed=pack(search), threads=int(resources["cpu"]))
        first_rung = -(-settings.steps // settings.validations)
        grid = tune.Tuner(
            tune.with_resources(trainable, resources),
            param_space={name: domain(values) for name, values in search.space.items()},
            tune_config=tune.TuneConfig(
                metric="objective",
                mode="max" if METRICS[search.objective[1]].higher_is_better else "min",
                num_samples=settings.trials,
                search_alg=BasicVariantGenerator(random_state=TRIAL_SEED, max_concurrent=settings.workers or 0),
                scheduler=ASHAScheduler("step", max_t=settings.steps, grace_period=first_rung, reduction_factor=2),
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=str(search.folder),
                verbose=0,
                callbacks=[ShowProgress()],
                failure_config=tune.FailureConfig(max_failures=cluster.LOST_WORKER_RETRIES),
            ),
        ).fit()
    if grid.errors:
        reason = str(grid.errors[0]).strip().splitlines()[-1]
        raise TrainingError(f"{len(grid.errors)} trials failed; the same command resumes. The first: {reason}")
    results: list[Any] = sorted((grid[index] for index in range(len(grid))), key=lambda result: result.path)
    return {f"trial {n}": {"values": r.config, "last_step": r.metrics["step"]} for n, r in enumerate(results, start=1)}


def plan_confirmation(trials: Trials) -> Study:
    """The winner against the settings that the search began from, on fresh seeds and the test images."""
    search = trials.search
    recipes = {CONTROL: search.recipe({}), WINNER: search.recipe(trials.values[trials.winner])}
    return plan(search.settings, search.data, recipes, {WINNER: CONTROL}, tuple(range(search.settings.seeds)))
