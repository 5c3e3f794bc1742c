"""What the stored runs are, in words instead of hashes."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import mode
from typing import Any

import pandas as pd

from srcaps_lib.base.errors import StorageError
from srcaps_lib.config import Role, names_with
from srcaps_lib.experiments.designs import setting_label
from srcaps_lib.models import MODELS, SIZES, model_options
from srcaps_lib.runs import TRIAL_SEED, Run, RunConfig
from srcaps_lib.runs.finding import all_runs
from srcaps_lib.runs.scores import read_scores
from srcaps_lib.training.rates import loss_rate_for

COLUMNS = ["what", "budget", "seed", "state", "psnr", "test_data", "folder"]


def choices_of(config: RunConfig) -> dict[str, Any]:
    """A run's settings as a user would type them: a size, and only the options that differ from it."""
    recipe, choices = config.recipe, config.recipe.choices | {"train_data": config.train_data}
    if recipe.model in MODELS:
        usual = {
            size: [name for name, value in model_options(recipe.model, size).items() if choices.get(name) == value]
            for size in ("small", *SIZES)
        }
        size = max(usual, key=lambda size: len(usual[size]))
        choices = {name: value for name, value in choices.items() if name not in usual[size]} | {"size": size}
    budget = recipe.budget
    if budget.loss_learning_rate == loss_rate_for(budget.learning_rate, budget.steps, budget.schedule):
        choices["loss_learning_rate"] = None
    return choices


def labels(configs: Sequence[RunConfig], unsaid: Sequence[str] = ()) -> list[str]:
    """Each run's model, loss and variant, and the settings in which it differs from most. Seeds get one label."""
    choices = [choices_of(config) for config in configs]
    names = dict.fromkeys(name for each in choices for name in each if name not in unsaid)
    usual = {name: mode(str(each.get(name)) for each in choices) for name in names}
    versions: dict[tuple[str, ...], list[RunConfig]] = defaultdict(list)
    found = []
    for config, each in zip(configs, choices, strict=True):
        unusual = [setting_label(name, each[name]) for name in names if name in each and str(each[name]) != usual[name]]
        label = " ".join([config.recipe.label, *unusual])
        # What still reads alike differs in its code, or in the content of its data.
        number = _version_among(versions[label, *(str(each.get(name)) for name in unsaid)], config)
        found.append(label if number == 1 else f"{label} (version {number})")
    return found


def _version_among(known: list[RunConfig], config: RunConfig) -> int:
    """Counted from 1. A new one is added to `known`."""
    for number, other in enumerate(known, start=1):
        if other.recipe == config.recipe and other.has_same_code(config):
            return number
    known.append(config)
    return len(known)


def oldest_first(outputs: Path) -> list[Run]:
    return sorted(all_runs(outputs), key=lambda run: (run.folder / "config.json").stat().st_mtime_ns)


def table_of_runs(outputs: Path) -> pd.DataFrame:
    rows: dict[Run, dict[str, Any]] = {}
    configs: dict[Run, RunConfig] = {}
    for run in oldest_first(outputs):
        row = rows[run] = {"folder": str(run.folder)}
        try:
            configs[run] = config = run.config
            budget = config.recipe.budget
            row |= {"budget": f"{budget}, {budget.optimizer} at {budget.learning_rate:g}", "seed": config.seed}
            row["state"] = "finished trial" if config.seed == TRIAL_SEED and run.is_done else run.state
            run.check_records()
            scores = read_scores(run.folder).query("metric == 'psnr' and protocol == 'y'")
            if run.is_done and len(scores):
                scores = scores[scores.fingerprint == scores.fingerprint.iloc[0]]
                row |= {"psnr": scores.value.mean(), "test_data": scores.dataset.iloc[0]}
        except StorageError as error:
            row["state"] = f"damaged: {str(error).replace(f'{run.folder}/', '')}"
    in_budget = *names_with(Role.GROUPS_RUNS), "optimizer", "learning_rate"
    for run, label in zip(configs, labels(list(configs.values()), in_budget), strict=True):
        rows[run]["what"] = label
    table = pd.DataFrame(list(rows.values()), columns=COLUMNS).astype({"seed": "Int64", "psnr": float})
    return table.sort_values(["budget", "what", "seed"], ignore_index=True)
