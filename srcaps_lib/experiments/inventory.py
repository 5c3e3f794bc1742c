"""What the stored runs are, in words instead of hashes."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from srcaps_lib.base.errors import StorageError
from srcaps_lib.experiments.designs import setting_label
from srcaps_lib.models import MODELS, SIZES, model_options
from srcaps_lib.runs import TRIAL_SEED, Run, RunConfig
from srcaps_lib.runs.behaviour import agree
from srcaps_lib.runs.scores import read_scores
from srcaps_lib.runs.shelf import all_runs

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
    if choices["loss_learning_rate"] == choices["learning_rate"]:
        choices["loss_learning_rate"] = None
    return choices


def is_same_code(first: RunConfig, second: RunConfig, part: str = "") -> bool:
    """`part` is "network" or "loss". Runs of format 1 cannot tell, and count as the same."""
    ours, theirs = ({k: v for k, v in (c.behaviour or {}).items() if k.startswith(part)} for c in (first, second))
    return not (ours and theirs) or agree(ours, theirs)


def labels(configs: Sequence[RunConfig], unsaid: Sequence[str] = ()) -> list[str]:
    """Each run's model, loss and variant, and the settings in which it differs from most. Seeds get one label."""
    choices = [choices_of(config) for config in configs]
    names = dict.fromkeys(name for each in choices for name in each if name not in unsaid)
    usual = {name: Counter(str(each.get(name)) for each in choices).most_common(1)[0][0] for name in names}
    found, versions = [], dict[tuple[str, ...], list[RunConfig]]()
    for config, each in zip(configs, choices, strict=True):
        unusual = (setting_label(name, each[name]) for name in names if name in each and str(each[name]) != usual[name])
        label = " ".join([config.recipe.label, *unusual])
        # What still reads alike differs in its code, or in the content of its data.
        known = versions.setdefault((label, *(str(each.get(name)) for name in unsaid)), [])
        same = (n for n, other in enumerate(known) if other.recipe == config.recipe and is_same_code(other, config))
        number = next(same, len(known))
        known += [config] * (number == len(known))
        found.append(label + f" (version {number + 1})" * bool(number))
    return found


def oldest_first(outputs: Path) -> list[Run]:
    return sorted(all_runs(outputs), key=lambda run: (run.folder / "config.json").stat().st_mtime_ns)


def table_of_runs(outputs: Path) -> pd.DataFrame:
    rows, configs = dict[Run, dict[str, Any]](), {}
    for run in oldest_first(outputs):
        row = rows[run] = {"folder": str(run.folder)}
        try:
            configs[run] = config = run.config
            budget = config.recipe.budget
            row |= {"budget": f"{budget}, {budget.optimizer} at {budget.learning_rate:g}", "seed": config.seed}
            row["state"] = run.state
            row["state"] += " trial" * (config.seed == TRIAL_SEED and run.is_done)
            run.check_records()
            scores = read_scores(run.folder).query("metric == 'psnr' and protocol == 'y'")
            if run.is_done and len(scores):
                scores = scores[scores.fingerprint == scores.fingerprint.iloc[0]]
                row |= {"psnr": scores.value.mean(), "test_data": scores.dataset.iloc[0]}
        except StorageError as error:
            row["state"] = f"damaged: {str(error).replace(f'{run.folder}/', '')}"
    in_budget = "scale", "steps", "batch_size", "patch_size", "optimizer", "learning_rate"
    for run, label in zip(configs, labels(list(configs.values()), in_budget), strict=True):
        rows[run]["what"] = label
    table = pd.DataFrame(list(rows.values()), columns=COLUMNS).astype({"seed": "Int64", "psnr": float})
    return table.sort_values(["budget", "what", "seed"], ignore_index=True)
