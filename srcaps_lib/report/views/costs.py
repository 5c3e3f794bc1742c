"""What each arm is, and what it costs."""

import statistics
from datetime import timedelta

import pandas as pd

from srcaps_lib.experiments.forecast import Forecast
from srcaps_lib.experiments.results import Results
from srcaps_lib.experiments.tuning import MOST_TRIALS
from srcaps_lib.metrics import ORIENTATION_METRICS
from srcaps_lib.report import figures, wording
from srcaps_lib.report.html import Section, blocks, plots, section

_COSTS = {
    "Parameters (thousands)": ",.0f",
    "Multiply-adds per input pixel (thousands)": ",.0f",
    "Training time (s)": ",.1f",
}


def _design_row(arm: str, results: Results) -> dict[str, str]:
    job, runs = results.jobs[arm], results.runs[arm]
    recipe = job.recipe
    trained, total = next((run.loss_parameters for run in runs if run.is_done), (0, 0))
    return {
        "Arm": arm,
        "Model": recipe.model,
        "Loss": blocks.stacked(recipe.loss, f"{trained:,} of its {total:,} parameters trained" if total else ""),
        "Variant": recipe.variant,
        "Start": job.start.name if job.start else recipe.budget.start,
        "Optimiser": f"{recipe.budget.optimizer} at {recipe.budget.learning_rate:g}",
        "Parameters": f"{runs[0].config.parameters:,}" if runs else "",
        "Runs reused": f"{len(results.reused.intersection(runs))} of {len(runs)}",
    }


def design(results: Results) -> Section:
    rows = [_design_row(arm, results) for arm in results.jobs]
    training = ", ".join(dict.fromkeys(str(job.data.train) for job in results.jobs.values()))
    validation = ", ".join(dict.fromkeys(str(job.data.validation) for job in results.jobs.values()))
    return section(
        "Design",
        blocks.table(list(rows[0]), [list(row.values()) for row in rows]),
        blocks.caption(
            f"Training: {training}. Validation: {validation}. Testing: {', '.join(map(str, results.tests))}."
        ),
    )


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def forecast_in_words(forecast: Forecast) -> str:
    left = int((forecast.runs.seconds > 0).sum())
    text = f"Nothing was trained. Of {len(forecast.runs)} runs, {len(forecast.runs) - left} exist."
    if left:
        text += f" The rest need about {_duration(forecast.seconds)}"
        text += f" and {forecast.gigabytes:.1f} GB, {forecast.workers} at a time."
    return text


def plan(forecast: Forecast) -> Section:
    rows = [
        (row.run, row.state, _duration(row.seconds) if row.seconds else "", f"{row.gigabytes:.1f}", row.folder)
        for row in forecast.runs.itertuples()
    ]
    lines = ["Times come from a few uncompiled steps on this machine, so they are rough."]
    if forecast.more_trials:
        lines.append(
            f"Tuning adds trials to those listed: one more for each arm is counted, and it stops at {MOST_TRIALS}."
        )
    headline = forecast_in_words(forecast)
    return section(
        "Plan",
        blocks.card("", headline, lines),
        blocks.table(("Run", "State", "Time", "Memory (GB)", "Folder"), rows),
        text="\n".join([*(f"{run}: {state} {time}".rstrip() for run, state, time, *_ in rows), headline, *lines]),
    )


def _cost_table(results: Results) -> pd.DataFrame:
    rows = {}
    for arm, runs in results.runs.items():
        if finished := [run for run in runs if run.is_done]:
            config, seconds = finished[0].config, statistics.median(run.training_seconds for run in finished)
            rows[arm] = (config.recipe.model, config.parameters / 1e3, config.multiply_adds_per_pixel / 1e3, seconds)
    return pd.DataFrame.from_dict(rows, orient="index", columns=["model", *_COSTS])


def costs(results: Results) -> Section | None:
    """The paper's main table: costs beside its four metrics."""
    table, dataset = _cost_table(results), results.primary[0]
    if table.empty:
        return None
    protocol = "rgb" if results.scored(dataset, "rgb") else "y"
    metrics = {n: results.metrics[n] for n in results.scored(dataset, protocol) if n not in ORIENTATION_METRICS}
    means = results.summary.set_index(["arm", "dataset", "protocol", "metric"])["mean"]
    rows = [
        [
            arm,
            *(format(table.loc[arm, cost], style) if arm in table.index else "" for cost, style in _COSTS.items()),
            *(wording.number(means[arm, dataset, protocol, name], metric) for name, metric in metrics.items()),
        ]
        for arm in results.arms
    ]
    return section(
        "Models and costs",
        blocks.table(["Arm", *_COSTS, *map(wording.metric_heading, metrics.values())], rows),
        blocks.caption(
            f"Means on {dataset} under the {protocol.upper()} protocol. Multiply-adds count convolutions, not routing. "
            "Times are medians as the runs recorded them, so a busy machine lengthens them."
        ),
    )


def quality_against_cost(results: Results) -> Section | None:
    table, quality = _cost_table(results), wording.metric_heading(results.metric)
    if table.empty:
        return None
    table[quality] = results.primary_rows.set_index("arm")["mean"]
    charts = [figures.quality_against_cost(table, cost, quality) for cost in _COSTS]
    return section("Quality against cost", plots(charts), blocks.caption("Each point is one arm."))
