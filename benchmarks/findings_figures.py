"""The figures of docs/findings.md. Each takes one row for each arm and budget."""

import pandas as pd
import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from srcaps_lib.models import VARIANTS
from srcaps_lib.models.layers import COLOURS

MARGIN, MARGIN_COLOUR = 0.05, "#e3edf8"
DIFFERENCE = "PSNR on Set14, less the control's (dB)"
EDGE_WEIGHTS = {"l1+0.03*sobel": 0.03, "l1+0.1*sobel": 0.1, "l1+0.3*sobel": 0.3, "sobel_l1": 1}
AUTHORS_WEIGHT = 1 / 8


def _canvas(width: float, height: float, columns: int = 1) -> tuple[Figure, list[Axes]]:
    with seaborn.axes_style("whitegrid"):
        figure = Figure((width, height), dpi=130, layout="constrained")
        return figure, list(figure.subplots(1, columns, squeeze=False)[0])


def _radii(rows: pd.DataFrame) -> pd.Series:
    return rows.difference_high - rows.difference


def _mark_no_effect(axes: Axes) -> None:
    axes.axhspan(-MARGIN, MARGIN, color=MARGIN_COLOUR)
    axes.axhline(0, color="black", linewidth=1)


def effect_against_budget(effects: pd.DataFrame) -> Figure:
    figure, panels = _canvas(8, 4.2, columns=2)
    budgets = pd.Index(sorted(effects.steps.unique()))
    is_loss = ~effects.arm.isin(list(VARIANTS))
    for axes, title, kind in zip(panels, ("Losses", "Changes to the network"), (is_loss, ~is_loss), strict=True):
        _mark_no_effect(axes)
        arms = effects[kind & (effects.steps == budgets[-1])].sort_values("difference", ascending=False).arm
        for index, (arm, colour) in enumerate(zip(arms, COLOURS, strict=False)):
            rows = effects[effects.arm == arm].sort_values("steps")
            places = budgets.get_indexer(rows.steps) + 0.04 * (index - (len(arms) - 1) / 2)
            axes.errorbar(places, rows.difference, _radii(rows), fmt="o-", markersize=4, color=colour, label=arm)
        axes.set_xticks(range(len(budgets)), [f"{steps:,}" for steps in budgets])
        axes.set(title=title, xlabel="Training steps")
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=2, frameon=False)
    panels[0].set(ylabel=DIFFERENCE)
    return figure


def effect_against_weight(effects: pd.DataFrame) -> Figure:
    figure, (axes,) = _canvas(7, 3.4)
    _mark_no_effect(axes)
    axes.axvline(AUTHORS_WEIGHT, color="grey", linestyle=":", label="The authors' code")
    for steps, rows in effects[effects.arm.isin(list(EDGE_WEIGHTS))].groupby("steps"):
        axes.errorbar(rows.arm.map(EDGE_WEIGHTS), rows.difference, _radii(rows), fmt="o-", label=f"{steps:,} steps")
    axes.set(xscale="log", xlabel="Weight of the Sobel term", ylabel=DIFFERENCE)
    axes.set_xticks(list(EDGE_WEIGHTS.values()), list(map(str, EDGE_WEIGHTS.values())))
    axes.minorticks_off()
    axes.legend(loc="lower left", frameon=False)
    return figure
