"""`python -m benchmarks.findings [study ...]` runs the studies of docs/findings.md, for its tables and figures."""

import sys
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from srcaps_lib import ablate
from srcaps_lib.base import files, workbook
from srcaps_lib.config.reading import read_params
from srcaps_lib.config.reference import PAPER_MODELS
from srcaps_lib.report.figures import COLOURS, STYLE
from srcaps_lib.report.report import full_summary

MARGIN, DIFFERENCE = 0.05, "PSNR on Set14, less the control's (dB)"
LONGEST = {
    "across": None,
    "steps": 2400,
    "loss": "sobel_l1,l1+0.1*sobel,adaptive",
    "variant": "interpolation_skip,uniform_routing,no_capsules",
}
EDGE_WEIGHTS = {"l1+0.03*sobel": 0.03, "l1+0.1*sobel": 0.1, "l1+0.3*sobel": 0.3, "sobel_l1": 1}
WEIGHTS = {"tune": None, "across": "steps=600,2400", "loss": [*EDGE_WEIGHTS, "l1+3*fft"]}
AUTHORS_WEIGHT = 1 / 8


def studies() -> dict[str, dict[str, Any]]:
    shared = read_params(workbook.resolve("params/findings.yaml"))
    ready = sorted(path for path in workbook.resolve("params/studies").glob("*.yaml") if path.stem != "everything")
    found = {path.stem: read_params(path) | shared for path in ready}
    others = {"baselines": {"model": PAPER_MODELS}, "longest": LONGEST, "weights": WEIGHTS}
    return found | {name: shared | changes for name, changes in others.items()}


def measured(study: str, parameters: dict[str, Any]) -> pd.DataFrame:
    report = ablate(**parameters)
    report.raise_for_failures()
    table = pd.concat(
        full_summary(results).assign(study=study, steps=results.jobs["control"].recipe.budget.steps)
        for results in report.groups
    )
    leading = ["study", "steps", "arm", "learning_rate"]
    return table.drop(columns=["budget", "tuned_value"]).set_index(leading).reset_index()


def _canvas(width: float, height: float) -> tuple[Figure, Axes]:
    with matplotlib.rc_context(STYLE):
        figure = Figure((width, height), dpi=130, layout="constrained")
        return figure, figure.subplots()


def forest(effects: pd.DataFrame) -> Figure:
    """Every idea under every budget, in the order of the longest that all have."""
    order = effects[effects.study != "longest"].sort_values(["steps", "difference"], ascending=False).arm.unique()
    figure, axes = _canvas(7, 8.5)
    axes.axvspan(-MARGIN, MARGIN, color="#e3edf8")
    axes.axvline(0, color="black", linewidth=1)
    for index, (steps, rows) in enumerate(effects.groupby("steps")):
        places = pd.Index(order).get_indexer(rows.arm) + 0.24 * (index - 1)
        radii, colour = rows.difference_high - rows.difference, ("#a9b2bf", "#1d5fa8", "#b8401f")[index]
        axes.errorbar(
            rows.difference, places, xerr=radii, fmt="o", markersize=4, color=colour, label=f"{steps:,} steps"
        )
    axes.set_yticks(range(len(order)), order)
    axes.set(xlabel=DIFFERENCE, ylim=(len(order) - 0.4, -0.6))
    axes.legend()
    return figure


def effect_against_budget(effects: pd.DataFrame) -> Figure:
    figure, axes = _canvas(7, 3.6)
    axes.axhspan(-MARGIN, MARGIN, color="#e3edf8")
    axes.axhline(0, color="black", linewidth=1)
    budgets = pd.Index(sorted(effects.steps.unique()))
    arms = effects[effects.study == "longest"].sort_values("difference", ascending=False).arm
    for index, (arm, colour) in enumerate(zip(arms, COLOURS, strict=False)):
        rows = effects[effects.arm == arm].sort_values("steps")
        places = budgets.get_indexer(rows.steps) + 0.03 * (index - (len(arms) - 1) / 2)
        axes.errorbar(
            places, rows.difference, rows.difference_high - rows.difference, fmt="o-", color=colour, label=arm
        )
    axes.set_xticks(range(len(budgets)), [f"{steps:,}" for steps in budgets])
    axes.set(xlabel="Training steps, with a tuned rate for each point", ylabel=DIFFERENCE)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure


def effect_against_weight(effects: pd.DataFrame) -> Figure:
    figure, axes = _canvas(7, 3.4)
    axes.axhspan(-MARGIN, MARGIN, color="#e3edf8")
    axes.axhline(0, color="black", linewidth=1)
    axes.axvline(AUTHORS_WEIGHT, color="grey", linestyle=":", label="The authors' code")
    for steps, rows in effects[effects.arm.isin(list(EDGE_WEIGHTS))].groupby("steps"):
        radii = rows.difference_high - rows.difference
        axes.errorbar(rows.arm.map(EDGE_WEIGHTS), rows.difference, radii, fmt="o-", label=f"{steps:,} steps")
    axes.set(xscale="log", xlabel="Weight of the Sobel term", ylabel=DIFFERENCE)
    axes.set_xticks(list(EDGE_WEIGHTS.values()), list(map(str, EDGE_WEIGHTS.values())))
    axes.minorticks_off()
    axes.legend(loc="lower left", frameon=False)
    return figure


if __name__ == "__main__":
    folder = workbook.resolve("docs/findings")
    for name in sys.argv[1:] or studies():
        files.write_csv(folder / f"{name}.csv", measured(name, studies()[name]).round(5))
    summary = pd.concat(pd.read_csv(folder / f"{name}.csv") for name in studies())
    effects = summary.query("dataset == 'Set14' and metric == 'psnr' and control.notna()")
    effect_against_weight(effects[effects.study == "weights"]).savefig(folder / "weights.png")
    effects = effects[effects.study != "weights"]  # The others have tuned rates.
    forest(effects[effects.study != "baselines"]).savefig(folder / "forest.png")
    effect_against_budget(effects).savefig(folder / "budget.png")

    by_budget = effects.pivot(index="arm", columns="steps", values="difference")
    print("Mean distance between the effects under two budgets, over the arms that have both:")
    print(by_budget.corr(lambda one, other: abs(one - other).mean()).where(lambda table: table != 1).round(3))
