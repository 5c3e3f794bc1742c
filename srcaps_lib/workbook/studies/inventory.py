"""What the stored runs are, in words instead of hashes."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatch
from statistics import mode
from typing import Any

import pandas as pd

from srcaps_lib.errors import SettingsError, StorageError, choose
from srcaps_lib.losses.building import canonical_loss
from srcaps_lib.models import MODELS
from srcaps_lib.models.building import model_options
from srcaps_lib.optimizers import SCHEDULES
from srcaps_lib.workbook.runs import TUNING_SEED, Run, RunConfig
from srcaps_lib.workbook.runs.finding import all_runs
from srcaps_lib.workbook.runs.scores import read_scores
from srcaps_lib.workbook.settings import Role, names_with
from srcaps_lib.workbook.settings.keywords import all_keywords
from srcaps_lib.workbook.settings.presets import from_preset
from srcaps_lib.workbook.settings.reading import parsed
from srcaps_lib.workbook.studies.designs import setting_label
from srcaps_lib.workbook.training.rates import loss_rate_for

COLUMNS = ["what", "budget", "seed", "state", "psnr", "test_data", "folder"]


def choices_of(config: RunConfig) -> dict[str, Any]:
    """A run's settings as a user would type them: its size, and only the options that differ from that."""
    recipe = config.recipe
    choices = recipe.choices | {"train_data": config.train_data}
    if config.size and recipe.model in MODELS:
        usual = model_options(recipe.model, config.size)
        choices = {name: value for name, value in choices.items() if name not in usual or value != usual[name]}
        choices["size"] = config.size
    rate = recipe.budget.loss_learning_rate
    if rate and recipe.budget.schedule in SCHEDULES and rate == loss_rate_for(recipe):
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
        if other.recipe == config.recipe:
            return number
    known.append(config)
    return len(known)


def is_chosen(run: Run, terms: tuple[str, ...]) -> bool:
    """Terms like steps=600 must hold for each setting that they name. Others are patterns for folders' names."""
    if not terms:
        return True
    recipe = run.config.recipe
    choices = choices_of(run.config) | recipe.choices | recipe.model_dump(include=set(names_with(Role.IDEA)))
    choices["seed"] = run.config.seed
    holds: dict[str, bool] = defaultdict(bool)
    for term in terms:
        name, is_setting, wanted = term.partition("=")
        if is_setting:
            name = choose("setting in runs:", name, [*names_with(Role.COMPARED), *all_keywords(), *choices])
            if name == "loss":
                with suppress(SettingsError):  # It may be the user's own, and not registered now.
                    wanted = canonical_loss(wanted)
            holds[name] |= parsed(wanted.lower()) == parsed(str(choices.get(name)).lower())
        else:
            holds["folder"] |= term == "all" or fnmatch(run.folder.parent.name, term)
    return all(holds.values())


def chosen_runs(output_dir: str | None, terms: Any) -> list[Run]:
    """A run whose configuration is damaged is listed only when nothing is asked of it."""
    settings = from_preset("quick", "output_dir").changed(runs=terms)
    found = all_runs(settings.changed(output_dir=output_dir).outputs if output_dir else settings.outputs)
    if not settings.runs:
        return found
    chosen = []
    for run in found:
        with suppress(StorageError):
            if is_chosen(run, settings.runs):
                chosen.append(run)
    return chosen


def _psnr_on_first_set(scores: pd.DataFrame) -> dict[str, Any]:
    columns = {name: column.to_numpy() for name, column in scores.items()}
    (rows,) = ((columns["metric"] == "psnr") & (columns["protocol"] == "y")).nonzero()
    if not len(rows):
        return {}
    rows = rows[columns["fingerprint"][rows] == columns["fingerprint"][rows[0]]]
    return {"psnr": columns["value"][rows].mean(), "test_data": columns["dataset"][rows[0]]}


def table_of_runs(runs: list[Run]) -> pd.DataFrame:
    rows: dict[Run, dict[str, Any]] = {}
    configs: dict[Run, RunConfig] = {}
    for run in runs:
        row = rows[run] = {"folder": str(run.folder)}
        try:
            configs[run] = config = run.config
            budget = config.recipe.budget
            row |= {"budget": f"{budget}, {budget.optimizer} at {budget.learning_rate:g}", "seed": config.seed}
            row["state"] = "finished trial" if config.seed == TUNING_SEED and run.is_done else run.state
            run.check_records()
            scores = read_scores(run.folder)
            if run.is_done:
                row |= _psnr_on_first_set(scores)
        except StorageError as error:
            row["state"] = f"damaged: {str(error).replace(f'{run.folder}/', '')}"
    in_budget = *names_with(Role.GROUPS_RUNS), "optimizer", "learning_rate"
    for run, label in zip(configs, labels(list(configs.values()), in_budget), strict=True):
        rows[run]["what"] = label
    table = pd.DataFrame(list(rows.values()), columns=COLUMNS).astype({"seed": "Int64", "psnr": float})
    return table.sort_values(["budget", "what", "seed"], ignore_index=True)
