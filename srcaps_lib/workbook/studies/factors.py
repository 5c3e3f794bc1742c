"""The settings in which a result's arms differ, read from their recipes, and what those differences add up to."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import pandas as pd

from srcaps_lib.models.building import NO_VARIANT
from srcaps_lib.workbook.runs.run import RunConfig
from srcaps_lib.workbook.settings import Role, has_role
from srcaps_lib.workbook.studies import stats
from srcaps_lib.workbook.studies.inventory import choices_of
from srcaps_lib.workbook.studies.results import Results

_HAVE_DERIVED_DEFAULTS = ("learning_rate", "loss_learning_rate", "optimizer_options")
Factors = dict[str, dict[str, Any]]  # For each setting, each arm's value. None where an arm has no such setting.


def _configs(results: Results) -> dict[str, RunConfig]:
    if results.jobs:
        return {arm: job.config() for arm, job in results.jobs.items()}
    return {arm: runs[0].config for arm, runs in results.runs.items()}


def factors_of(results: Results, splits_losses: bool = True) -> Factors:
    """Losses that share a term are split into their terms' weights."""
    configs = _configs(results)
    recipes = {arm: config.recipe for arm, config in configs.items()}
    losses = {arm: recipe.loss for arm, recipe in recipes.items()}
    terms = {arm: recipe.terms for arm, recipe in recipes.items()}
    variants = {arm: recipe.variant.split("+") for arm, recipe in recipes.items()}
    typed = {arm: choices_of(config) for arm, config in configs.items()}

    factors: Factors = {"model": {arm: recipe.model for arm, recipe in recipes.items()}}
    all_terms = dict.fromkeys(name for each in terms.values() for name in each)
    uses = Counter(name for each in {losses[arm]: terms[arm] for arm in recipes}.values() for name in each)
    if splits_losses and max(uses.values(), default=0) > 1:
        for name in all_terms:  # Some arms add terms to one loss, or weigh them otherwise.
            factors[f"{name} weight"] = {arm: each.get(name, 0) for arm, each in terms.items()}
    else:
        factors["loss"] = losses
    for name in dict.fromkeys(name for each in variants.values() for name in each if name != NO_VARIANT):
        factors[name] = {arm: name in each for arm, each in variants.items()}
    for name in dict.fromkeys(name for each in typed.values() for name in each):
        factors[name] = {arm: typed[arm].get(name, recipes[arm].choices.get(name)) for arm in recipes}

    start_weights = factors.pop("start_weights", {})
    for arm, checksum in start_weights.items():
        if checksum:
            factors["start"][arm] = results.starts.get(arm, f"weights {checksum[-6:]}").removesuffix(" (start)")
    return {name: values for name, values in factors.items() if len(levels_of(values)) > 1}


def levels_of(values: dict[str, Any]) -> list[Any]:
    """In the order of the arms, so the control's comes first."""
    return list({repr(value): value for value in values.values()}.values())


def chosen_factors(results: Results) -> Factors:
    """Without those that were tuned, or that only come with another, as a default rate does with the size."""
    factors = {name: values for name, values in factors_of(results).items() if name not in results.tuned_settings}
    return {name: values for name, values in factors.items() if not _is_implied(name, factors, results)}


def _is_implied(name: str, factors: Factors, results: Results) -> bool:
    values = factors[name]
    if name in _HAVE_DERIVED_DEFAULTS and results.jobs:
        return not results.is_set_by_arm(name)
    if name in _HAVE_DERIVED_DEFAULTS:  # A run does not say which of its settings were typed.
        causes = [factors[other] for other in ("model", "size", "optimizer") if other in factors]
        return any(_follows(values, cause) for cause in causes)
    # A keyword that only some arms' code has, and that they all leave alike.
    present = {repr(value) for value in values.values() if value is not None}
    return len(present) == 1 and not has_role(name, Role.IN_RECIPE)


def _follows(values: dict[str, Any], others: dict[str, Any]) -> bool:
    return len({(repr(others[arm]), repr(values[arm])) for arm in values}) == len(levels_of(others))


@dataclass(frozen=True)
class Sweep:
    """Arms that differ in one number alone."""

    name: str
    values: dict[str, float]


def sweeps_of(results: Results) -> list[Sweep]:
    """For each number, its largest such set of arms."""
    factors, sweeps = chosen_factors(results), []
    for name, values in factors.items():
        alike: dict[str, dict[str, float]] = defaultdict(dict)
        for arm, value in values.items():
            if isinstance(value, int | float) and not isinstance(value, bool):
                others = [each[arm] for other, each in factors.items() if other != name]
                alike[repr(others)][arm] = value
        largest = max(alike.values(), key=len, default={})
        if len({value for value in largest.values() if value}) > 1:  # Absent or present is a switch.
            sweeps.append(Sweep(name, dict(sorted(largest.items(), key=lambda item: item[1]))))
    return sweeps


@dataclass(frozen=True)
class FactorialEffect:
    levels: dict[str, Any]  # One for a main effect, and several for an interaction.
    estimate: stats.Estimate


def factorial_effects(results: Results) -> list[FactorialEffect]:
    """None, unless there is exactly one arm for each combination of two or more settings' values."""
    factors = chosen_factors(results)
    levels = {name: levels_of(values) for name, values in factors.items()}
    arms = list(_configs(results))
    found = {repr([values[arm] for values in factors.values()]) for arm in arms}
    is_full = len(factors) > 1 and len(found) == len(arms) == math.prod(map(len, levels.values()))
    origins = {replicate.origin for replicate in results.replicates if replicate.run}
    if not is_full or len(origins) > 1 or any(map(results.obstacle, arms)):
        return []

    by_seed = pd.DataFrame({arm: results.image_scores(arm).mean() for arm in arms}).dropna()
    effects = []
    for count in range(1, len(factors) + 1):
        for names in combinations(factors, count):
            for chosen in product(*(levels[name][1:] for name in names)):
                changed = dict(zip(names, chosen, strict=True))
                weights = pd.Series({arm: _weight(arm, changed, factors) for arm in arms})
                effects.append(FactorialEffect(changed, stats.estimate((by_seed @ weights).tolist())))
    return effects


def _weight(arm: str, changed: dict[str, Any], factors: Factors) -> float:
    """A difference from the first value in each changed setting, and a mean over the values of each other one."""
    weight = 1.0
    for name, values in factors.items():
        levels = levels_of(values)
        if name not in changed:
            weight /= len(levels)
        elif values[arm] == levels[0]:
            weight = -weight
        elif values[arm] != changed[name]:
            return 0.0
    return weight
