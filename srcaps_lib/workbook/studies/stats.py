"""Paired estimates, with the seed as the unit of replication."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

LEVEL = 0.05
MOST_SEEDS = 1000
_POWER = 0.86  # Over all the effects that the seeds leave possible. An idea without any then has 80%.
_QUANTILES = (np.arange(15) + 0.5) / 15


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
        """With which four studies in five reach a verdict. inf past the limit."""
        if not self.error > 0:
            return math.nan
        counts = np.unique(np.geomspace(self.count + 1, max(MOST_SEEDS, self.count + 1), 120).round().astype(int))
        enough = counts[self._chance_of_a_verdict(counts, margin or 0, level) >= _POWER]
        return float(min(enough, default=math.inf))

    def _chance_of_a_verdict(self, counts: NDArray[np.int_], margin: float, level: float) -> NDArray[np.float64]:
        """After seeds are added up to each of `counts`. The few seen so far leave the true mean and spread in doubt."""
        seen, added = self.count, counts - self.count
        squares_seen = self.error**2 * seen * (seen - 1)
        # The first axis has the equally likely true spreads, and the second the squares that new seeds may then add.
        variance = squares_seen / special.chdtri(seen - 1, _QUANTILES[:, None, None])
        squares = squares_seen + variance * special.chdtri(added, _QUANTILES[:, None])
        errors = np.sqrt(squares / (counts - 1) / counts)
        luck_of_the_mean = np.sqrt(variance * added / (seen * counts))

        def chance_within(distance: NDArray[np.float64]) -> NDArray[np.float64]:
            upper, lower = (distance - self.mean) / luck_of_the_mean, (-distance - self.mean) / luck_of_the_mean
            return special.ndtr(upper) - special.ndtr(lower)

        differs_from = special.stdtrit(counts - 1, 1 - level / 2) * errors
        equivalent_up_to = (margin - special.stdtrit(counts - 1, 1 - level) * errors).clip(0, differs_from)
        undecided = chance_within(differs_from) - chance_within(equivalent_up_to)
        return 1 - undecided.mean(axis=(0, 1))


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


def level_of(look: int) -> float:
    """A study that is judged again with more seeds gets another chance of a false verdict. All later ones add 0.7%."""
    return LEVEL if look == 1 else LEVEL / 10 / 4 ** (look - 2)


class Verdict(NamedTuple):
    word: str
    p_differs: float  # Both are adjusted for the other arms and the earlier looks, so they count from under LEVEL.
    p_agrees: float
    level: float  # The share of the study's level that this arm was tested at.

    @property
    def p_value(self) -> float:
        return self.p_agrees if self.word == "equivalent" else self.p_differs

    @property
    def confidence(self) -> float:
        """Of the interval that says the same as `word`. The two tests of equivalence are one-sided."""
        return 1 - 2 * self.level if self.word == "equivalent" else 1 - self.level


def verdicts(effects: Sequence[Estimate], margin: float | None, higher_is_better: bool, look: int = 1) -> list[Verdict]:
    """An arm near the margin can be called equivalent in error, so only one clearly beyond it leaves the family."""
    level = level_of(look)
    gates = [effect.p_beyond(margin or 0) for effect in effects]
    differs = holm([effect.p_beyond() for effect in effects], gates)
    agrees = holm([effect.p_within(margin) if margin else math.nan for effect in effects], gates)
    family = max(len(effects) - sum(p_value < level for p_value in holm(gates)), 1)

    found = []
    for effect, p_differs, p_agrees in zip(effects, differs, agrees, strict=True):
        if p_agrees < level:
            word = "equivalent"
        elif p_differs < level:
            word = "better" if (effect.mean > 0) == higher_is_better else "worse"
        else:
            word = "inconclusive"
        p_differs, p_agrees = (min(p_value * LEVEL / level, 1) for p_value in (p_differs, p_agrees))
        found.append(Verdict(word, p_differs, p_agrees, level / family))
    return found


def seeds_for_next_look(effect: Estimate, verdict: Verdict, margin: float | None, look: int) -> float:
    return effect.seeds_needed(margin, verdict.level * level_of(look + 1) / level_of(look))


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
