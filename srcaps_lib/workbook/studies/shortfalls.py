"""Arms that did not train: they end below bicubic, or clearly below their own start. A verdict on one would mislead."""

from dataclasses import dataclass

from srcaps_lib.metrics import Metric
from srcaps_lib.workbook.runs import Run

_CLEAR_LOSS_IN_DB = 0.25
_CLEAR_SHARE_OF_A_LEAD = 0.1  # Over bicubic, for metrics in other units.
_VISIBLE_IN_A_CURVE, _FAR_FROM_THE_PICTURE = 0.1, 3.0  # dB


@dataclass(frozen=True)
class Shortfall:
    reference: str  # "bicubic" or "its start"
    gap: float
    cause: str


def gap_to_reference(
    score: float, bicubic: float, start: float, metric: Metric, is_smoke_test: bool
) -> tuple[str, float] | None:
    """What one run's score falls short of, and by how much. A reference that it does not have is NaN."""
    sign = 1 if metric.higher_is_better else -1
    under_bicubic, under_start = sign * (bicubic - score), sign * (start - score)
    clear_loss = _CLEAR_LOSS_IN_DB if metric.unit == "dB" else _CLEAR_SHARE_OF_A_LEAD * abs(start - bicubic)
    # A smoke test ends about where the interpolating start began, which may be a little under bicubic.
    if under_bicubic > (clear_loss if is_smoke_test else 0):
        return "bicubic", under_bicubic
    if under_start > clear_loss:
        return "its start", under_start
    return None


def likely_cause(
    run: Run, tested_degradation: str | None, has_healthy_control: bool, began_below: bool, lower_rate: str
) -> str:
    """`began_below` says that the weights that it was fine-tuned from are below bicubic too.

    `lower_rate` is the advice on how to lower its rate.
    """
    budget = run.config.recipe.budget
    curve = run.history.validation_psnr.dropna()
    first, last = curve.iloc[0], curve.iloc[-1]

    if tested_degradation not in (None, budget.degradation):
        return f"It was trained with degradation {budget.degradation}, but is tested with {tested_degradation}."
    if last < curve.max() - _VISIBLE_IN_A_CURVE:
        fall = f"On validation it fell from {curve.max():.2f} to {last:.2f} dB"
        if has_healthy_control:
            return f"{fall}, while its control trained. Its idea does harm, or needs a lower rate: {lower_rate}."
        if budget.start_weights:
            return f"{fall}. The rate is probably too high for trained weights, or the pictures too few: {lower_rate}."
        return f"{fall}, so the rate is probably too high: {lower_rate}."
    began_at_random = budget.start == "random" and not budget.start_weights
    if began_below or began_at_random or last > first + _FAR_FROM_THE_PICTURE:
        return "It began below bicubic, and has not caught up. It probably needs more steps, or another rate."
    if last > first + _VISIBLE_IN_A_CURVE:
        return "It gained on validation, so it may need more steps, or training pictures more like the test pictures."
    return f"It hardly moved on validation, so it probably needs more steps, or a rate above {budget.learning_rate:g}."
