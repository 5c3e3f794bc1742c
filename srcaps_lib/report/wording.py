"""Results in words and formatted numbers."""

import math
from collections.abc import Iterable
from typing import Any

import pandas as pd

from srcaps_lib.metrics import Metric
from srcaps_lib.workbook.runs.recipe import Recipe
from srcaps_lib.workbook.studies.results import Results

MISSING = "n/a"


def number(value: float, metric: Metric, signed: bool = False) -> str:
    if math.isnan(value):
        return MISSING
    if metric.unit == "dB":
        style = ".3f"
    elif 0 < abs(value) < 1e-4:  # A user's metric, such as a squared error, may lie far below the usual decimals.
        style = ".1e"
    else:
        style = ".4f"
    return format(value, f"+z{style}" if signed else f"z{style}")


def amount(value: float, metric: Metric, signed: bool = True) -> str:
    return f"{number(value, metric, signed)} {metric.unit}".rstrip()


def interval_of(row: Any) -> tuple[float, float, float]:
    """The bounds and the confidence of the one that the row's verdict rests on, or else of the plain 95% one."""
    if math.isnan(row.verdict_confidence):
        return row.difference_low, row.difference_high, 0.95
    return row.verdict_low, row.verdict_high, row.verdict_confidence


def percent(confidence: float) -> str:
    """With as many digits as tell it from certainty."""
    decimals = max(-math.floor(math.log10(100 * (1 - confidence))), 1)
    return f"{round(100 * confidence, decimals):g}%"


def difference_interval(row: Any, metric: Metric) -> str:
    low, high, confidence = interval_of(row)
    if math.isnan(low):
        return ""
    return f"{number(low, metric, signed=True)} to {number(high, metric, signed=True)} ({percent(confidence)})"


def with_radius(value: float, high: float, metric: Metric, signed: bool = False) -> str:
    text = number(value, metric, signed)
    if math.isnan(high):
        return text
    radius = high - value if "e" in text else round(high - value, 4)  # As many digits as the value has.
    return f"{text} ± {number(radius, metric)}"


def p_value(value: float) -> str:
    if math.isnan(value):
        return ""
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def metric_heading(metric: Metric, protocol: str) -> str:
    """Like "PSNR (Y, dB)". Scores under the two protocols are over a decibel apart, so each names its own."""
    heading = f"{metric.label} ({', '.join(filter(None, (protocol.upper(), metric.unit)))})"
    return heading if metric.higher_is_better else f"{heading} ↓"


def primary_heading(results: Results) -> str:
    return metric_heading(results.metric, results.primary[1])


def with_suffix(count: float) -> str:
    """Like 883K or 15.1M."""
    if math.isnan(count) or not count:
        return ""
    for suffix, unit in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("K", 1e3)):
        if count >= 0.9995 * unit:
            return f"{count / unit:#.3g}".rstrip(".") + suffix
    return f"{count:.0f}"


def cost_cells(results: Results, arm: str) -> dict[str, str]:
    cost = results.costs.loc[arm]
    count = with_suffix(cost.multiply_adds)
    return {
        "Parameters": with_suffix(cost.parameters),
        "Multiply-adds": f"≥{count}" if count and cost.uncounted else count,
        "Time (ms)": "" if math.isnan(cost.milliseconds) else f"{cost.milliseconds:,.1f}",
    }


def how_costs_are_counted(*groups: Results) -> str:
    gaps = [
        f"The count for {results.name(arm)} leaves out {operations}."
        for results in groups
        for arm, operations in results.costs.uncounted.items()
        if operations
    ]
    return " ".join([str(groups[0].meter), *dict.fromkeys(gaps)])


def fft_losses(recipes: Iterable[Recipe]) -> list[str]:
    """A published weight means something else under the other of the two."""
    spectrum = "the L1 of the real and imaginary parts of the error's spectrum"
    sentences = {
        "fft": f"The loss fft is {spectrum}, under the orthonormal transform. The field's usual one, fft_unnormalised, "
        "is larger by a factor of the patch's side.",
        "fft_unnormalised": f"The loss fft_unnormalised is {spectrum}, without normalisation, as in BasicSR's recipes.",
    }
    terms = {term for recipe in recipes for term in recipe.terms}
    return [sentence for term, sentence in sentences.items() if term in terms]


def measure_name(results: Results) -> str:
    dataset, protocol, _ = results.primary
    return f"{results.metric.label} ({protocol.upper()}) on {dataset}"


def verdict_of(results: Results, row: Any) -> str:
    """A smoke test shows only whether its runs finished."""
    if results.is_smoke_test:
        return "failed" if results.failed(row.arm) else ""
    return row.verdict


def judges(results: Results) -> bool:
    """Lone networks and folders of images are ranked, but get no verdict."""
    return bool(results.effects.verdict.any()) and not results.is_smoke_test


def has_intervals(results: Results) -> bool:
    """Around some arm's own score."""
    return bool(results.primary_rows.mean_high.notna().any())


def primary_table(*conditions: Results, ranked: bool = False) -> pd.DataFrame:
    """The primary measure for each arm, as text."""
    cells = []
    for results in conditions:
        rows, metric, is_tested = results.primary_rows, results.metric, not results.is_smoke_test
        if ranked:
            rows = rows.sort_values("mean", ascending=not metric.higher_is_better)
        cells += [
            {
                "Arm": results.name(row.arm),
                "Condition": str(results.condition) if len(conditions) > 1 else "",
                metric_heading(metric, row.protocol): with_radius(row.mean, row.mean_high, metric),
                "Difference": number(row.difference, metric, signed=True) if row.control else "",
                "Verdict": verdict_of(results, row),
                "Against": results.name(row.control),
                "Interval": difference_interval(row, metric) if is_tested else "",
                "p": p_value(row.verdict_p_value) if is_tested else "",
                "Seeds": str(row.seeds or ""),
            }
            for row in rows.itertuples()
        ]
    table = pd.DataFrame(cells)
    return table.loc[:, (table != "").any()]


def margin(results: Results) -> str:
    return f"{results.margin:g} {results.metric.unit}".rstrip()
