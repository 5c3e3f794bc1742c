"""Results in words and formatted numbers."""

import math
from typing import Any

import pandas as pd

from srcaps_lib.experiments.results import BICUBIC, CONTROL, Measure, Results
from srcaps_lib.metrics import METRICS

MISSING = "n/a"


def number(value: float, metric: str, signed: bool = False) -> str:
    return MISSING if math.isnan(value) else f"{value:{'+' * signed}.{METRICS[metric].decimals}f}"


def difference_interval(row: Any) -> str:
    low, high = (number(bound, row.metric, signed=True) for bound in (row.difference_low, row.difference_high))
    return "" if low == MISSING else f"{low} to {high}"


def mean_with_margin(row: Any) -> str:
    margin = row.mean_high - row.mean
    return number(row.mean, row.metric) + ("" if math.isnan(margin) else f" ± {number(margin, row.metric)}")


def p_value(value: float) -> str:
    return "" if math.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"


def metric_heading(metric: str) -> str:
    info = METRICS[metric]
    return info.label + f" ({info.unit})" * bool(info.unit) + " ↓" * (not info.higher_is_better)


def measure_name(measure: Measure) -> str:
    dataset, protocol, metric = measure
    return f"{METRICS[metric].label} ({protocol.upper()}) on {dataset}"


def primary_table(results: Results, ranked: bool = False) -> pd.DataFrame:
    """The primary measure for each arm, as text."""
    rows, metric = results.summary[: len(results.arms)], results.primary[2]
    if ranked:
        rows = rows.sort_values("mean", ascending=not METRICS[metric].higher_is_better)
    table = pd.DataFrame(
        {
            "Arm": row.arm,
            f"{METRICS[metric].label} ({row.protocol.upper()})": mean_with_margin(row),
            "Difference": number(row.difference, metric, signed=True) if row.control else "",
            "95% interval": difference_interval(row),
            "Adjusted p": p_value(row.adjusted_p_value),
            "Verdict": row.verdict if results.runs or row.pairs > 1 else "",
            "Against": "" if row.control == CONTROL else row.control,
            "Seeds": str(row.seeds or ""),
        }
        for row in rows.itertuples()
    )
    return table.loc[:, (table != "").any()]


def headline(results: Results) -> tuple[str, str]:
    """The kind of answer, and the answer in a sentence."""
    effects, metric = results.effects, results.primary[2]
    unit = f" {METRICS[metric].unit}".rstrip()
    if effects.empty:
        row = results.summary.iloc[len(results.arms) - 1]
        return "", f"{row.arm} scores {number(row['mean'], metric)}{unit}."
    if len(effects) > 1 and (results.runs or (effects.pairs > 1).any()):
        counts = effects.verdict.value_counts()
        found = [f"{counts[kind]} {kind}" for kind in ("better", "worse", "inconclusive", "failed") if kind in counts]
        return "", f"Of {len(effects)} comparisons: {', '.join(found)}."
    sign = 1 if METRICS[metric].higher_is_better else -1
    row = next(effects.sort_values("difference", ascending=sign < 0).itertuples())
    control = "the control" if row.control == CONTROL else row.control
    change = number(row.difference, metric, signed=True) + unit
    if row.verdict == "failed":
        return "failed", f"Failed: not every run of {row.arm} finished."
    if math.isnan(row.difference):
        return "inconclusive", f"Inconclusive: {row.arm} cannot be compared with {control}."
    if row.pairs == 1:
        level = f"{row.arm} scores {number(row.mean, metric)}{unit}, {change} against {control}."
        return "", level if row.control == BICUBIC or not results.runs else f"Inconclusive: {level}"
    if row.difference_low == row.difference_high == 0:
        return row.verdict, f"No difference: {row.arm} scores exactly as {control} does."
    if row.verdict == "inconclusive":
        return row.verdict, f"Inconclusive: {row.arm} differs from {control} by {change}, which may be chance."
    return row.verdict, f"{row.arm} is {row.verdict} than {control}, by {change.lstrip('+-')}."


def evidence(results: Results) -> list[str]:
    """What the headline rests on, and how far it holds."""
    effects, lines = results.effects, [f"The measure, named beforehand, is {measure_name(results.primary)}."]
    if len(effects) == 1 and (interval := difference_interval(row := next(effects.itertuples()))):
        chance = f"p = {p_value(row.p_value)}".replace("= <", "< ")
        lines[0] += f" The 95% interval over {row.pairs} paired seeds is {interval} ({chance})."
    elif len(effects) > 1:
        for kind in ("better", "worse", "failed"):
            if arms := list(effects.arm[effects.verdict == kind]):
                lines.append(f"{kind.capitalize()}: {', '.join(arms)}.")
    if (effects.pairs == 1).any() and results.scores.seed.notna().any():
        lines.append("With one seed, training variation is unmeasured, so no difference here is a finding.")
    elif ((effects.verdict == "inconclusive") & (effects.difference_high > effects.difference_low)).any():
        lines.append("Inconclusive does not mean no effect. More seeds narrow the interval.")
    return lines + [f"This holds for one budget: {results.budget}."] * bool(results.budget)
