"""What each arm is, and what it costs."""

import statistics

import pandas as pd
import torch

from srcaps_lib.experiments.results import Results
from srcaps_lib.experiments.study import Study
from srcaps_lib.metrics import PROTOCOLS
from srcaps_lib.models.cost import count_parameters
from srcaps_lib.report import figures, wording
from srcaps_lib.report.html import Place, Section, blocks, plots, section

_COSTS = {
    "Parameters (thousands)": ",.0f",
    "Multiply-adds per input pixel (thousands)": ",.0f",
    "Training time (s)": ",.1f",
}


def arms(study: Study) -> Section:
    rows = []
    with torch.random.fork_rng(devices=[]):
        for arm, recipe in study.recipes.items():
            done = sum(study.jobs[arm, seed].run.is_done for seed in study.seeds)
            parameters = f"{count_parameters(recipe.build()):,}"
            rows.append((arm, recipe.model, recipe.loss, recipe.variant, parameters, f"{done} of {len(study.seeds)}"))
    data = study.data
    return section(
        "Design",
        blocks.table(("Arm", "Model", "Loss", "Variant", "Parameters", "Runs reused"), rows),
        blocks.caption(
            f"Budget: {study.budget}. Training: {data.train}. Validation: {data.validation}. "
            f"Testing: {', '.join(map(str, data.tests))}."
        ),
        place=Place.BACKGROUND,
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
    protocol = "rgb" if (dataset, "rgb", "psnr") in results.measures else "y"
    means = results.summary.set_index(["arm", "dataset", "protocol", "metric"])["mean"]
    rows = [
        [
            arm,
            *(format(table.loc[arm, cost], style) if arm in table.index else "" for cost, style in _COSTS.items()),
            *(wording.number(means[arm, dataset, protocol, metric], metric) for metric in PROTOCOLS[protocol]),
        ]
        for arm in results.arms
    ]
    starts = {
        "interpolating": "Every built-in model starts as an interpolator: SRCNN bicubic, the others quadratic.",
        "random": "Every model starts from PyTorch's default random weights.",
    }
    return section(
        "Models and costs",
        blocks.table(["Arm", *_COSTS, *map(wording.metric_heading, PROTOCOLS[protocol])], rows),
        blocks.caption(
            f"Means on {dataset} under the {protocol.upper()} protocol. "
            f"{starts[results.runs[table.index[0]][0].config.recipe.budget.start]} "
            "Multiply-adds count convolutions, not routing. "
            "Times are medians as the runs recorded them, so a busy machine lengthens them."
        ),
        place=Place.ANSWER,
    )


def quality_against_cost(results: Results) -> Section | None:
    table, quality = _cost_table(results), wording.metric_heading(results.primary[2])
    if table.empty:
        return None
    table[quality] = results.summary[: len(results.arms)].set_index("arm")["mean"]
    charts = [figures.quality_against_cost(table, cost, quality) for cost in _COSTS]
    return section("Quality against cost", plots(charts), blocks.caption("Each point is one arm."))
