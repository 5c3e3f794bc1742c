"""Hyperparameter search with Ray Tune's ASHA, scored on validation images alone."""

import math
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd
import torch
import yaml

from srcaps_lib import files
from srcaps_lib.errors import SettingsError, TrainingError
from srcaps_lib.metrics import METRICS
from srcaps_lib.metrics.scoring import PROTOCOLS, MetricKey, find_metric
from srcaps_lib.workbook import paths, runs, storage
from srcaps_lib.workbook.progress import Progress
from srcaps_lib.workbook.runs import TUNING_SEED
from srcaps_lib.workbook.runs.scores import metric_code
from srcaps_lib.workbook.settings import Request, Role, Settings, has_role
from srcaps_lib.workbook.settings.kinds import CONTROL
from srcaps_lib.workbook.studies.designs import Study, design
from srcaps_lib.workbook.studies.planning import Plan, plan_for
from srcaps_lib.workbook.studies.space import extremes, read_space
from srcaps_lib.workbook.studies.tuning import check_validation
from srcaps_lib.workbook.training.job import Job
from srcaps_lib.workbook.training.running import train
from srcaps_lib.workbook.workers import cluster
from srcaps_lib.workbook.workers.pickling import check_arrived_whole, pack, unpack

WINNER = "winner"
_CODE_CHOICES = ("loss", "variant", "augmentation")


@dataclass(frozen=True)
class Search:
    request: Request
    space: dict[str, Any]
    plan: Plan

    @property
    def settings(self) -> Settings:
        return self.request.settings

    @property
    def objective(self) -> MetricKey:
        return find_metric(self.settings.objective, PROTOCOLS)

    @cached_property
    def folder(self) -> Path:
        """Changes with whatever would change the trials, the code of each choice included."""
        choices = [{name: value} for name in _CODE_CHOICES for value in self.space.get(name, ())]
        jobs = [self.plan.job(self.settings.changed(**choice), TUNING_SEED) for choice in ({}, *choices)]
        validation = jobs[0].data.validation.fingerprint, self.settings.validations
        recipes, objective = [job.recipe.folder_name for job in jobs], [self.objective, metric_code(self.objective)]
        return self.plan.outputs / "searches" / storage.digest([recipes, self.space, objective, validation])

    def job(self, values: dict[str, Any]) -> Job:
        job = self.plan.job(self.settings.changed(**values), TUNING_SEED, self.folder)
        return replace(job, extra_validation=self.objective)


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

    def winner_file(self) -> str:
        """YAML for `papermill notebooks/train.ipynb -f`."""
        request = self.search.request.changed(**self.values[self.winner])
        if self.search.plan.starts_at_random:
            request = request.changed(start="random")
        parameters = request.for_another_workbook("train")
        for name in ("output_dir", "name"):
            parameters.pop(name, None)
        # A file that comes with a report must never run code.
        reminder = (
            "# It needs the author's own code: name those files with -p code.\n" if parameters.pop("code", ()) else ""
        )
        return reminder + yaml.safe_dump(parameters, sort_keys=False)

    @property
    def confirmation(self) -> Study:
        """The winner against the settings that the search began from, on fresh seeds and the test images."""
        settings = self.search.settings
        arms = {CONTROL: settings, WINNER: settings.changed(**self.values[self.winner])}
        return Study(self.search.request, arms, {WINNER: CONTROL}, tuple(range(settings.seeds)))


def plan_search(request: Request) -> Search:
    cluster.require_ray()
    # Tune runs each trial in a folder of its own.
    if request.settings.fine_tunes and request.settings.start not in paths.SHIPPED_MODELS:
        request = request.changed(start=files.resolve(request.settings.start))
    settings, space = request.settings, read_space(request.settings)
    later_arms = [settings.changed(**{name: value}) for name in _CODE_CHOICES for value in space.get(name, ())]
    search = Search(request, space, plan_for([design("search", request)], later_arms))
    check_validation(search.plan.job(settings, TUNING_SEED), search.objective)
    # Every choice is tried alone, and every size with every variant, since variants need certain sizes.
    variants = [{"variant": variant} for variant in space.get("variant", ())] or [{}]
    for name, values in space.items():
        for value, variant in product(extremes(name, values), variants if has_role(name, Role.MODEL_OPTION) else [{}]):
            choice = {name: value} | variant
            try:
                search.plan.job(settings.changed(**choice), TUNING_SEED)
            except SettingsError as error:
                raise SettingsError(f"The search space allows {choice}, which cannot run. {error}") from None
    return search


def _trial(values: dict[str, Any], packed: bytes, resources: dict[str, float]) -> None:
    """Reports what the trial's run has recorded, then trains on. So a repeated search replays, and resumes."""
    from ray import tune

    torch.set_num_threads(int(resources["cpu"]))
    search = unpack(packed)
    check_arrived_whole(search.job({}))
    job = search.job(values)
    reported = 0

    def report(step: int, history: list[dict[str, Any]]) -> None:
        nonlocal reported
        for row in history:
            if row["step"] > reported and not math.isnan(row.get("validation_objective", math.nan)):
                reported = row["step"]
                tune.report({"step": reported, "objective": row["validation_objective"]})

    with runs.locked(job.run.folder):
        report(0, job.run.history.to_dict("records"))
        if not job.run.is_over:
            with suppress(TrainingError):
                train(job, report)
    if not reported:
        tune.report({"step": 0, "objective": math.nan})


def run_search(search: Search) -> Trials:
    settings = search.settings
    record = search.folder / f"trials-{settings.trials}.json"
    with runs.locked(search.folder):
        if not record.exists():
            storage.write_json(record, _tune(search))
    trials = storage.read_json(record)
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
        trainable = tune.with_parameters(_trial, packed=pack(search), resources=resources)
        first_rung = math.ceil(settings.steps / settings.validations)
        grid = tune.Tuner(
            tune.with_resources(trainable, resources),
            param_space={name: domain(values) for name, values in search.space.items()},
            tune_config=tune.TuneConfig(
                metric="objective",
                mode="max" if METRICS[search.objective[1]].higher_is_better else "min",
                num_samples=settings.trials,
                search_alg=BasicVariantGenerator(random_state=TUNING_SEED, max_concurrent=settings.workers or 0),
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
