"""What each arm is, and what it costs."""

import statistics
from dataclasses import replace
from datetime import timedelta

from srcaps_lib.report import figures, wording
from srcaps_lib.report.html import Section, blocks, plots, section
from srcaps_lib.workbook.studies.forecast import Forecast
from srcaps_lib.workbook.studies.results import Results
from srcaps_lib.workbook.studies.tuning import MOST_TRIALS


def _design_row(arm: str, results: Results) -> dict[str, str]:
    job, runs = results.jobs[arm], results.runs[arm]
    recipe = job.recipe
    trained, total = next((run.loss_parameters for run in runs if run.is_done), (0, 0))
    return {
        "Arm": results.name(arm),
        "Model": recipe.model,
        "Loss": blocks.stacked(recipe.loss, f"{trained:,} of its {total:,} parameters trained" if total else ""),
        "Variant": recipe.variant,
        "Start": job.start.name if job.start else recipe.budget.start,
        "Optimiser": f"{recipe.budget.optimizer} at {recipe.budget.learning_rate:g}",
        "Trained parameters": f"{runs[0].config.parameters:,}" if runs else "",
        "Runs reused": f"{len(results.reused.intersection(runs))} of {len(runs)}",
    }


def design(results: Results) -> Section:
    rows = [_design_row(arm, results) for arm in results.jobs]
    as_trained = [replace(job.data.train, degradation=job.recipe.budget.degradation) for job in results.jobs.values()]
    training = ", ".join(dict.fromkeys(map(str, as_trained)))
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
        blocks.answer("", headline, lines),
        blocks.table(("Run", "State", "Time", "Memory (GB)", "Folder"), rows),
        text="\n".join([*(f"{run}: {state} {time}".rstrip() for run, state, time, *_ in rows), headline, *lines]),
    )


def costs(results: Results) -> Section:
    rows = []
    for arm in results.arms:
        seconds = [run.training_seconds for run in results.runs.get(arm, []) if run.is_done]
        training = f"{statistics.median(seconds):,.1f}" if seconds else ""
        rows.append({"Arm": results.name(arm), **wording.cost_cells(results, arm), "Training (s)": training})
    return section(
        "Costs",
        blocks.table(list(rows[0]), [list(row.values()) for row in rows]),
        blocks.caption(f"{wording.how_costs_are_counted(results)} A busy machine lengthens all times."),
    )


def quality_against_cost(results: Results) -> Section | None:
    costs = results.costs.select_dtypes("number")
    charts = [chart for cost in costs if (chart := figures.score_against_cost(results, cost))]
    bars = ", with its 95% interval over seeds" if wording.has_intervals(results) else ""
    caption = blocks.caption(f"Each point is one arm{bars}. {wording.how_costs_are_counted(results)}")
    return section("Quality against cost", plots(charts), caption) if charts else None
