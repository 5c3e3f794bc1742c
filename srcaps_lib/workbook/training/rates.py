"""The learning rates that trials begin from, and those that need none. docs/method.md has the measurements."""

import math
from statistics import fmean

from srcaps_lib.errors import SettingsError
from srcaps_lib.workbook.own_code.faults import explained
from srcaps_lib.workbook.runs.recipe import Recipe
from srcaps_lib.workbook.settings.keywords import defaults_of
from srcaps_lib.workbook.settings.reading import items

_MUON_RATE, _ADAM_RATE = 5e-3, 3e-3  # For networks of up to this many parameters.
_SMALL_PARAMETERS = 400_000
_KEEPING_RATE, _ADAPTING_RATE = 2e-5, 2e-4
_PAPERS_TRAVEL = 1e-4 * 100_000 * (1 + 1 / 2 + 1 / 4 + 1 / 8) / 4  # Its rate, steps, and schedule's mean.


def rate_for(optimizer: str, parameters: int) -> float:
    """These optimisers move each weight by about the rate, so a whole step's length grows as the count's square root.

    Optimisers other than Muon begin from Adam's.
    """
    usual = _MUON_RATE if optimizer == "Muon" else _ADAM_RATE
    share = (_SMALL_PARAMETERS / max(parameters, _SMALL_PARAMETERS)) ** 0.5
    return float(f"{usual * share:.2g}")


def for_more_steps(rate: float, tried_steps: int, steps: int) -> float:
    """The best rate falls with a run's length, as Bjorck et al. (arXiv 2409.19913) found."""
    return float(f"{rate * (tried_steps / steps) ** 0.32:.2g}") if steps > tried_steps else rate


def fine_tuning_rate(has_degraded_inputs: bool) -> float:
    """On clean inputs a higher one only loses what the weights know. Degraded inputs are something new to learn."""
    return _ADAPTING_RATE if has_degraded_inputs else _KEEPING_RATE


def check_schedule(recipe: Recipe) -> None:
    """These mistakes would train in silence, at other rates than were meant."""
    budget = recipe.budget
    keywords = recipe.keywords_of("schedule", budget.schedule)
    declared = defaults_of("schedule", budget.schedule)
    for name in ("warm_up", "milestones"):
        counts = items(keywords[name]) if name in keywords and declared[name] in (None, ()) else []
        if not all(isinstance(count, int | float) and count >= 0 and count % 1 == 0 for count in counts):
            raise SettingsError(f"{name} counts steps, so it cannot be {keywords[name]!r}.")
        if not budget.is_smoke_test and (late := [count for count in counts if count >= budget.steps]):
            raise SettingsError(
                f"{name} has {late[0]:,}, but the run ends after {budget.steps:,} steps. Lower that, or raise steps."
            )
    least = keywords.get("least_rate", 0)
    if not (isinstance(least, int | float) and 0 <= least <= budget.learning_rate):
        raise SettingsError(f"least_rate is a rate from 0 to {budget.learning_rate:g}, so it cannot be {least!r}.")
    with explained(f"The schedule {budget.schedule} failed"):
        shares = [float(recipe.schedule(part * budget.steps // 100, budget.steps)) for part in range(100)]
    if not all(0 <= share < math.inf for share in shares):
        raise SettingsError(f"The schedule {budget.schedule} must give a share of the rate, from 0 up, at each step.")


def loss_rate_for(recipe: Recipe) -> float:
    """The network's, unless the loss's own parameters could then travel further than in the paper."""
    budget, schedule = recipe.budget, recipe.schedule
    length = budget.steps if "schedule" in recipe.keywords else 1000  # Its keywords may count steps.
    with explained(f"The schedule {budget.schedule} failed"):
        travel_per_rate = budget.steps * fmean(schedule(part * length // 1000, length) for part in range(1000))
    return min(budget.learning_rate, float(f"{_PAPERS_TRAVEL / travel_per_rate:.3g}"))
