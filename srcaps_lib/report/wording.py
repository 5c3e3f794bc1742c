"""Results in words and formatted numbers."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from srcaps_lib.config.kinds import CONTROL
from srcaps_lib.experiments.designs import BICUBIC, setting_label
from srcaps_lib.experiments.results import Results, trend_of
from srcaps_lib.experiments.stats import MOST_SEEDS
from srcaps_lib.metrics import Metric

MISSING = "n/a"
_LEAST_STEPS = 20
_VERDICTS = ("better", "worse", "equivalent", "inconclusive", "failed")
_TRENDS = {
    "holds": "holds: it is clear, and of one sign, under every condition",
    "fades": "fades",
    "grows": "grows",
    "changes sign": "changes sign",
    "stays negligible": "stays within the margin under every condition",
    "unclear": "is not shown to hold, fade or grow by these seeds",
}


def number(value: float, metric: Metric, signed: bool = False) -> str:
    if math.isnan(value):
        return MISSING
    if metric.unit == "dB":
        style = ".3f"
    elif 0 < abs(value) < 1e-4:  # A user's metric, such as a squared error, may lie far below the usual decimals.
        style = ".1e"
    else:
        style = ".4f"
    return format(value, f"+{style}" if signed else style)


def amount(value: float, metric: Metric, signed: bool = True) -> str:
    return f"{number(value, metric, signed)} {metric.unit}".rstrip()


def difference_interval(row: Any, metric: Metric) -> str:
    low, high = (number(bound, metric, signed=True) for bound in (row.difference_low, row.difference_high))
    return "" if low == MISSING else f"{low} to {high}"


def with_radius(value: float, high: float, metric: Metric, signed: bool = False) -> str:
    return number(value, metric, signed) + ("" if math.isnan(high) else f" ± {number(high - value, metric)}")


def p_value(value: float) -> str:
    if math.isnan(value):
        return ""
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def metric_heading(metric: Metric) -> str:
    heading = with_unit(metric.label, metric)
    return heading if metric.higher_is_better else f"{heading} ↓"


def with_unit(label: str, metric: Metric) -> str:
    return f"{label} ({metric.unit})" if metric.unit else label


def measure_name(results: Results) -> str:
    dataset, protocol, _ = results.primary
    return f"{results.metric.label} ({protocol.upper()}) on {dataset}"


def _judges(results: Results) -> bool:
    """Lone networks and folders of images are ranked, but get no verdict."""
    return bool(results.runs) or bool((results.effects.pairs > 1).any())


def primary_table(*conditions: Results, ranked: bool = False) -> pd.DataFrame:
    """The primary measure for each arm, as text."""
    cells = []
    for results in conditions:
        rows, metric = results.primary_rows, results.metric
        if ranked:
            rows = rows.sort_values("mean", ascending=not metric.higher_is_better)
        cells += [
            {
                "Arm": row.arm,
                "Condition": results.condition if len(conditions) > 1 else "",
                f"{metric.label} ({row.protocol.upper()})": with_radius(row.mean, row.mean_high, metric),
                "Difference": number(row.difference, metric, signed=True) if row.control else "",
                "Against": row.control,
                "95% interval": difference_interval(row, metric),
                "Adjusted p": p_value(row.adjusted_p_value),
                "Verdict": row.verdict if _judges(results) else "",
                "Seeds": str(row.seeds or ""),
            }
            for row in rows.itertuples()
        ]
    table = pd.DataFrame(cells)
    return table.loc[:, (table != "").any()]


def question(results: Results) -> str:
    ideas, first = list(results.controls), next(iter(results.jobs.values()))
    model = first.start.name if first.start else first.recipe.model.replace("srcaps", "SRCaps")
    return f"Does {ideas[0]} help {model}?" if len(ideas) == 1 else f"Which of {len(ideas)} ideas help {model}?"


def failures(results: Results) -> list[str]:
    where = f"{results.condition}, " if results.condition else ""
    return [f"{where}{draw.arm}, seed {draw.seed}, failed: {draw.failure}" for draw in results.failures]


def fairness(results: Results) -> str:
    """Whether the arms were tuned, as the end of a sentence."""
    rates = {job.recipe.budget.learning_rate for job in results.jobs.values()}
    untuned = "at one shared rate" if len(rates) == 1 else "at untuned rates"
    if name := next((tuning.name for tuning in results.tunings.values()), None):
        return "with each arm's rate tuned" if name == "learning_rate" else f"with {name} tuned for each arm, {untuned}"
    return untuned if len(results.jobs) > 1 else ""


def headline(results: Results) -> tuple[str, str]:
    """The kind of answer, and the answer in a sentence."""
    kind, sentence = _answer(results)
    if kind != "failed" and fairness(results):
        sentence += f", {fairness(results)}"
    if results.condition:
        sentence += f", under {results.condition}"
    return kind, f"{sentence}."


def _answer(results: Results) -> tuple[str, str]:
    effects, metric = results.effects, results.metric
    if effects.empty:
        row = results.summary.iloc[len(results.arms) - 1]
        return "", f"{row.arm} scores {amount(row['mean'], metric, signed=False)}"
    if len(effects) > 1 and _judges(results):
        counts = effects.verdict.value_counts()
        return "", f"Of {len(effects)} comparisons: " + ", ".join(f"{counts[k]} {k}" for k in _VERDICTS if k in counts)
    row = next(effects.sort_values("difference", ascending=not metric.higher_is_better).itertuples())
    control = "the control" if row.control == CONTROL else row.control
    change = amount(row.difference, metric)
    if row.verdict == "failed":
        return "failed", f"Failed: not every run of {row.arm} finished"
    if math.isnan(row.difference):
        return "inconclusive", f"Inconclusive: {row.arm} cannot be compared with {control}"
    if row.pairs == 1:
        level = f"{row.arm} scores {amount(row.mean, metric, signed=False)}, {change} against {control}"
        return "", level if row.control == BICUBIC or not results.runs else f"Inconclusive: {level}"
    if row.difference_low == row.difference_high == 0:
        return row.verdict, f"No difference: {row.arm} scores exactly as {control} does"
    if row.verdict == "equivalent":
        return row.verdict, f"{row.arm} is equivalent to {control}, within {margin(results)}"
    if row.verdict == "inconclusive":
        return row.verdict, f"Inconclusive: {row.arm} differs from {control} by {change}, which may be chance"
    return row.verdict, f"{row.arm} is {row.verdict} than {control}, by {change.lstrip('+-')}"


def margin(results: Results) -> str:
    return f"{results.margin:g} {results.metric.unit}".rstrip()


def evidence(results: Results) -> list[str]:
    """What the headline rests on, and how far it holds."""
    return [*_of_the_measure(results), *_of_the_control(results), *_of_seeds(results), *_of_the_budget(results)]


def _of_the_measure(results: Results) -> Iterator[str]:
    effects = results.effects
    measure = f"The measure, named beforehand, is {measure_name(results)}."
    if len(effects) == 1:
        (row,) = effects.itertuples()
        if interval := difference_interval(row, results.metric):
            chance = f"p = {p_value(row.p_value)}".replace("= <", "< ")
            measure += (
                f" The 95% interval over {row.pairs} paired seeds is {interval} ({chance} against no difference)."
            )
    yield measure
    if len(effects) > 1:
        for kind in ("better", "worse", "equivalent", "failed"):
            if arms := list(effects.arm[effects.verdict == kind]):
                within = f", within {margin(results)}" if kind == "equivalent" else ""
                yield f"{kind.capitalize()}{within}: {', '.join(arms)}."


def _of_the_control(results: Results) -> Iterator[str]:
    """Its values of the settings by which other arms are named."""
    control = results.jobs.get(CONTROL)
    if control is None:
        return
    labels = []
    for name, value in control.settings.given.items():
        for arm, job in results.jobs.items():
            if arm == setting_label(name, job.settings.value_of(name)):
                labels.append(setting_label(name, value))
    if labels:
        yield f"The control has {', '.join(dict.fromkeys(labels))}."


def _of_seeds(results: Results) -> Iterator[str]:
    effects = results.effects
    if (effects.pairs == 1).any() and results.scores.seed.notna().any():
        yield "With one seed, training variation is unmeasured, so no difference here is a finding."
    needs = []
    for row in effects.dropna(subset="seeds_needed").itertuples():
        seeds = f"over {MOST_SEEDS} seeds" if math.isinf(row.seeds_needed) else f"about {row.seeds_needed:.0f} seeds"
        needs.append(f"{seeds} for {row.arm}" if len(effects) > 1 else seeds)
    if needs:
        yield f"Inconclusive does not mean no effect. At this spread, a verdict would take {'; '.join(needs)}."


def _of_the_budget(results: Results) -> Iterator[str]:
    budgets = [job.recipe.budget for job in results.jobs.values()]
    if budgets and max(budget.steps for budget in budgets) < _LEAST_STEPS:
        yield "So few steps show only that everything runs. The scores mean nothing."
    if len(budgets) > 1 and fairness(results).endswith("shared rate"):
        yield f"All arms had the learning rate {budgets[0].learning_rate:g}, which may suit one better than another."
    if results.budget:
        is_shared = len({(str(budget), budget.start, budget.start_weights) for budget in budgets}) <= 1
        yield f"The budget: {results.budget}." if is_shared else f"The control's budget: {results.budget}."


def trends(conditions: list[Results]) -> dict[str, str]:
    """For each arm, a sentence on how its effect moves."""
    metric, found = conditions[-1].metric, {}
    for arm in conditions[-1].controls:
        steps = ", ".join(f"{amount(each.effect(arm).mean, metric)} under {each.condition}" for each in conditions)
        found[arm] = f"The effect of {arm} {_TRENDS[trend_of(arm, conditions)]} ({steps})."
    return found
