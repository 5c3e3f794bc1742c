"""Paired estimates, with the seed as the unit of replication."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

LEVEL = 0.05


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% t interval and the two-sided p-value against zero. With one value those are NaN."""

    mean: float
    low: float = math.nan
    high: float = math.nan
    p_value: float = math.nan


def estimate(values: Sequence[float]) -> Estimate:
    """`values` has one number per seed. One that is missing or infinite leaves the estimate undefined."""
    sample, count = np.asarray(values, float), len(values)
    if not count or not np.isfinite(sample).all():
        return Estimate(math.inf if count and np.isposinf(sample).all() else math.nan)
    mean = float(sample.mean())
    if count == 1:
        return Estimate(mean)
    error = float(sample.std(ddof=1)) / math.sqrt(count)
    if error == 0:
        return Estimate(mean, mean, mean, 1.0 if mean == 0 else 0.0)
    margin = float(special.stdtrit(count - 1, 1 - LEVEL / 2)) * error
    return Estimate(mean, mean - margin, mean + margin, float(2 * special.stdtr(count - 1, -abs(mean) / error)))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values. An arm without a p-value keeps none, but still counts as a comparison."""
    raw = np.asarray(p_values, float)
    order = np.argsort(raw)  # NaN goes last.
    adjusted = np.empty_like(raw)
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1)).clip(max=1)
    return adjusted.tolist()


def verdict(difference: float, adjusted_p_value: float, higher_is_better: bool = True) -> str:
    if not adjusted_p_value < LEVEL:
        return "inconclusive"
    return "better" if (difference > 0) == higher_is_better else "worse"
