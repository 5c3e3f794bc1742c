"""Paired estimates, with the seed as the unit of replication."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

LEVEL = 0.05
MOST_SEEDS = 1000
_POWER = 0.8


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds and its standard error. With one seed, whatever needs that error is NaN."""

    mean: float
    error: float = math.nan
    count: int = 0

    def radius(self, level: float = LEVEL) -> float:
        """Half the width of the t interval."""
        return float(special.stdtrit(self.count - 1, 1 - level / 2)) * self.error

    def _chance_of(self, distance: float) -> float:
        """That the mean falls this far to one side of the truth."""
        if self.error == 0:
            return float(distance <= 0)
        return float(special.stdtr(self.count - 1, -distance / self.error))

    def p_beyond(self, margin: float = 0) -> float:
        """Two-sided, against a true value no further than `margin` from zero."""
        return float(np.minimum(2 * self._chance_of(abs(self.mean) - margin), 1))

    def p_within(self, margin: float) -> float:
        """The larger of two one-sided tests, against a true value of `margin` or more, of either sign."""
        return self._chance_of(margin - abs(self.mean))

    def seeds_needed(self, margin: float | None, level: float) -> float:
        """With which four studies in five reach a verdict, if this mean and spread are true. inf past the limit."""
        if not self.error > 0:
            return math.nan
        counts = np.arange(self.count + 1, MOST_SEEDS + 1)
        errors, luck = self.error * np.sqrt(self.count / counts), special.stdtrit(counts - 1, _POWER)
        differs = (special.stdtrit(counts - 1, 1 - level / 2) + luck) * errors < abs(self.mean)
        # Equivalence can fail at either end of the margin.
        room = (margin or 0) / errors - special.stdtrit(counts - 1, 1 - level)
        inside = sum(special.stdtr(counts - 1, room + sign * self.mean / errors) for sign in (-1, 1)) - 1
        return float(min(counts[differs | (inside > _POWER)], default=math.inf))


def estimate(values: Sequence[float]) -> Estimate:
    """`values` has one number per seed. One that is missing or infinite leaves the estimate undefined."""
    sample, count = np.asarray(values, float), len(values)
    if not count or not np.isfinite(sample).all():
        return Estimate(math.inf if count and np.isposinf(sample).all() else math.nan)
    error = float(sample.std(ddof=1)) / math.sqrt(count) if count > 1 else math.nan
    return Estimate(float(sample.mean()), error, count)


def holm(p_values: Sequence[float], gates: Sequence[float] | None = None) -> list[float]:
    """Holm's adjusted p-values. An arm without a p-value keeps none, but still counts as a comparison.

    An arm leaves the family, which eases the test of the rest, once its p-value in `gates` passes: by default its own.
    """
    sizes = np.arange(len(p_values), 0, -1)
    passing = np.nan_to_num(np.sort(p_values if gates is None else gates), nan=1) * sizes  # NaN sorts last.
    levels = np.maximum.accumulate(np.append(0, passing[:-1]))  # From which the family has each size.
    return [float(np.maximum(levels, p_value * sizes).min().clip(max=1)) for p_value in p_values]


def verdicts(
    effects: Sequence[Estimate], margin: float | None, higher_is_better: bool
) -> list[tuple[str, float, float]]:
    """For each arm its verdict, and its adjusted p-values of a difference and of equivalence.

    An arm near the margin can be called equivalent in error, so only one that is clearly beyond it leaves the family.
    """
    gates = [effect.p_beyond(margin or 0) for effect in effects]
    differs = holm([effect.p_beyond() for effect in effects], gates)
    agrees = holm([effect.p_within(margin) if margin else math.nan for effect in effects], gates)

    def word(effect: Estimate, p_differs: float, p_agrees: float) -> str:
        if p_agrees < LEVEL:
            return "equivalent"
        if p_differs < LEVEL:
            return "better" if (effect.mean > 0) == higher_is_better else "worse"
        return "inconclusive"

    return [(word(*each), *each[1:]) for each in zip(effects, differs, agrees, strict=True)]


def trend(effects: Sequence[Estimate], change: Estimate, margin: float | None, arms: int) -> str:
    """How one arm's effect moves over the conditions. `change` is the last less the first, paired by seed.

    All arms' trends share the level, over each condition and each change.
    """
    level = LEVEL / (arms * (len(effects) + 1))
    *signs, moved = (np.sign(each.mean) if each.p_beyond() < level else 0 for each in (*effects, change))
    if margin and all(effect.p_within(margin) < level for effect in effects):
        return "stays negligible"
    if {-1, 1} <= set(signs):
        return "changes sign"
    # An effect that shrinks past zero may not have become smaller.
    if moved and moved == -signs[0] and abs(effects[-1].mean) < abs(effects[0].mean):
        return "fades"
    if moved and moved == signs[-1] and abs(effects[-1].mean) > abs(effects[0].mean):
        return "grows"
    return "holds" if all(signs) else "unclear"
