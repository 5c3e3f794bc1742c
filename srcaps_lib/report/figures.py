"""The plots. Each function returns a matplotlib Figure. seaborn takes a second to import, so each does that itself."""

import math
import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator
from torch import Tensor

from srcaps_lib.report.wording import interval_of, metric_heading, primary_heading, verdict_of, with_suffix
from srcaps_lib.workbook.studies.designs import BICUBIC, LINEAR_FILTER
from srcaps_lib.workbook.studies.factors import Sweep
from srcaps_lib.workbook.studies.results import Results
from srcaps_lib.workbook.studies.tuning import Tuning

ARMS_PER_PLOT = 5
MOST_ARMS = 25  # In one view. More would make a report too large to mail, and nobody would read them.
PLAIN_TEXT: Any = {"text.parse_math": False}  # Dollar signs in a name are text, not mathematics.
_MARKERS = "osD^vPX<>*h"  # Not as many as there are colours, so that all arms look different.
_DASHES = "-", "--", ":", "-."
_COST_NAMES = {
    "parameters": "Parameters",
    "multiply_adds": "Multiply-adds for a 1280x720 output",
    "milliseconds": "Time (ms)",
}
_INK, _GREY, _BAND = "#1d2530", "#8792a2", "#e8ebf0"
_REFERENCES = {BICUBIC: ":", LINEAR_FILTER: "--"}  # They are grey, with these dashes.


def _colours() -> list[Any]:
    """Without grey, and without a yellow that is lost on white."""
    import seaborn

    usual, dark = seaborn.color_palette("colorblind"), seaborn.color_palette("dark")
    return [*usual[:7], usual[9], dark[4], dark[3], dark[2], dark[9]]


def _place(results: Results, arm: str) -> int:
    """The first control comes first."""
    arms = dict.fromkeys([*results.controls.values(), *results.runs, *results.arms])
    return sorted(arms, key=lambda each: each in _REFERENCES).index(arm)


def colour_of(results: Results, arm: str) -> Any:
    colours = [_INK, *_colours()]
    return _GREY if arm in _REFERENCES else colours[_place(results, arm) % len(colours)]


def _style(results: Results, arm: str) -> dict[str, Any]:
    """The same in every figure."""
    return {"color": colour_of(results, arm), "marker": _MARKERS[_place(results, arm) % len(_MARKERS)]}


def plot_by_plot(results: Results, arms: list[str], size: int = ARMS_PER_PLOT) -> list[list[str]]:
    """Arms that did not train are drawn apart, since they would flatten the differences between the others."""
    trained = [arm for arm in arms if arm not in results.shortfalls]
    kinds = trained, [arm for arm in arms if arm not in trained]
    return [kind[first : first + size] for kind in kinds for first in range(0, len(kind), size)]


def _wrapped(name: str, width: int = 30) -> str:
    """Cutting could make two names alike."""
    return textwrap.fill(name, width)


def _name_rows(axes: Axes, names: list[str]) -> None:
    """From the top down, in a figure that is high enough for them."""
    axes.set_yticks(range(len(names)), names)
    axes.set(ylabel="", ylim=(len(names) - 0.4, -0.6))
    lines = max((name.count("\n") + 1 for name in names), default=1)
    _figure(axes).set_figheight(1.2 + (0.12 + 0.15 * lines) * max(len(names), 1.5))


@contextmanager
def _axes(title: str, width: float = 5.2, height: float = 3.4, layout: Any = "constrained") -> Iterator[Axes]:
    import seaborn

    style: Any = {"axes.spines.right": False, "axes.spines.top": False, "grid.color": "#e8ebf0"}
    sizes: Any = {"font.size": 10, "axes.formatter.useoffset": False, "axes.prop_cycle": cycler(color=_colours())}
    with seaborn.axes_style("whitegrid", style), matplotlib.rc_context(PLAIN_TEXT | sizes):
        axes = Figure((width, height), layout=layout).subplots()
        axes.set_title(textwrap.fill(title, round(9 * width)), loc="left", fontsize=10.5)
        yield axes
        if legend := axes.get_legend():
            legend.set_title("")
            for text in legend.get_texts():
                text.set_fontsize(9)


def _figure(axes: Axes) -> Figure:
    return axes.get_figure(root=True)  # type: ignore[return-value]


def _logarithmic(axes: Axes, which: str) -> None:
    """With plain numbers as labels: the usual ones are mathematical text, which is switched off."""
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    lowest, highest = axis.get_data_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if highest < 300 * lowest else (1,)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def _legend(axes: Axes) -> None:
    """Below the plot, where it hides nothing. Left alone, matplotlib drops a name that begins with an underscore."""
    parts: list[Any] = [*axes.containers, *axes.lines]
    named = [part for part in parts if not re.match("_child|_container|_nolegend", part.get_label())]
    if not named:
        return
    figure = _figure(axes)
    names = [_wrapped(f" {part.get_label()}", round(11 * figure.get_figwidth())) for part in named]
    longest = max(map(len, names))
    columns = max(int(figure.get_figwidth() / (0.55 + 0.07 * longest)), 1)
    figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len("\n".join(names).splitlines()) / columns))
    figure.legend(named, names, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)


def _difference_label(results: Results, control: str) -> str:
    return _wrapped(f"{primary_heading(results)}, less {results.name(control)}", 40)


def _score_label(results: Results) -> str:
    return _wrapped(f"{primary_heading(results)} on {results.primary[0]}", 36)


def forest(results: Results, arms: list[str], title: str) -> Figure:
    """For arms of one control: the mean difference from it, its interval, and each seed's own difference."""
    import seaborn

    rows = results.effects[results.effects.arm.isin(arms)]
    rows = rows.sort_values("difference", ascending=not results.metric.higher_is_better)
    with _axes(title, 5.6) as axes:
        axes.axvline(0, color=_INK, linewidth=1)
        if results.margin:
            axes.axvspan(-results.margin, results.margin, color=_BAND, zorder=0)
        for place, row in enumerate(rows.itertuples()):
            colour, seeds = colour_of(results, row.arm), results.differences(row.arm).to_numpy()
            seaborn.scatterplot(x=seeds, y=[place + 0.12] * len(seeds), color=_GREY, s=22, ax=axes)
            axes.plot(interval_of(row)[:2], [place - 0.12] * 2, color=colour, linewidth=2)
            axes.plot(row.difference, place - 0.12, "D", color=colour, markersize=5)
        names = [f"{_wrapped(results.name(row.arm))}\n{verdict_of(results, row)}" for row in rows.itertuples()]
        _name_rows(axes, [name.strip() for name in names])
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.grid(visible=False, axis="y")
        axes.set(xlabel=_difference_label(results, results.controls[arms[0]]))
    return _figure(axes)


def effect_by_condition(conditions: list[Results], arms: list[str]) -> Figure:
    """For arms of one control."""
    last, control = conditions[-1], conditions[-1].controls[arms[0]]
    name = last.labels.get(last.condition.setting, last.condition.setting)
    with _axes(f"The effect under each value of {name}") as axes:
        axes.axhline(0, color=_INK, linewidth=1)
        if last.margin:
            axes.axhspan(-last.margin, last.margin, color=_BAND, zorder=0)
        for index, arm in enumerate(arms):
            effects, shift = [results.effect(arm) for results in conditions], 0.05 * (index - (len(arms) - 1) / 2)
            means, radii = [effect.mean for effect in effects], [effect.radius() for effect in effects]
            places = [place + shift for place in range(len(effects))]
            axes.errorbar(places, means, radii, markersize=5, label=last.name(arm), **_style(last, arm))
        axes.set_xticks(range(len(conditions)), [_wrapped(each.condition.value, 16) for each in conditions])
        axes.set(xlabel=name, ylabel=_difference_label(last, control), xlim=(-0.4, len(conditions) - 0.6))
        _legend(axes)
    return _figure(axes)


def tuning_curves(results: Results, tunings: dict[str, Tuning]) -> Figure:
    """For tunings of one setting, by one metric."""
    protocol, name = next(iter(tunings.values())).settings.primary
    metric = results.metrics[name]
    sign = 1 if metric.higher_is_better else -1
    with _axes(f"Trials under {results.condition}" if results.condition else "Trials") as axes:
        for arm, tuning in tunings.items():
            colour = colour_of(results, arm)
            axes.plot(list(tuning.curve), list(tuning.curve.values()), ".-", color=colour, label=results.name(arm))
            best = tuning.value(tuning.best), tuning.scores[tuning.best]
            axes.plot(*best, "o", color=colour, markersize=11, fillstyle="none")
        # One trial that nearly diverged would flatten all others.
        merits = (sign * pd.Series([score for each in tunings.values() for score in each.scores.values()])).dropna()
        if (spread := merits.max() - merits.quantile(0.3)) > 0 and merits.min() < merits.max() - 6 * spread:
            axes.set_ylim(*sorted(sign * (merits.max() + share * spread) for share in (-6, 0.5)))
        _logarithmic(axes, "x")
        axes.set(xlabel=tuning.name, ylabel=f"Validation {metric_heading(metric, protocol)}")
        _legend(axes)
    return _figure(axes)


def curves(
    results: Results,
    history: pd.DataFrame,
    column: str,
    title: str,
    label: str,
    log: bool = False,
    bars: dict[str, float] | None = None,
) -> Figure:
    """`column` by step for each arm: the mean over seeds, in a band from the lowest seed to the highest."""
    import seaborn

    history = history.dropna(subset=column)
    with _axes(title) as axes:
        for arm, own in history.groupby("arm", sort=False):
            style: Any = {"color": colour_of(results, str(arm)), "label": results.name(str(arm)), "legend": False}
            seaborn.lineplot(own, x="step", y=column, errorbar=("pi", 100), ax=axes, **style)
        for arm, level in (bars or {}).items():
            axes.axhline(level, color=_GREY, linestyle=_REFERENCES[arm], linewidth=1.2, label=results.name(arm))
        axes.set(xlabel="Step", ylabel=label)
        _legend(axes)
        if log:
            _logarithmic(axes, "y")
    return _figure(axes)


def loss_term_curves(results: Results, arm: str) -> Figure:
    """One arm's loss terms, averaged over seeds. The axis is linear because losses can be negative."""
    history = results.history[(results.history.arm == arm) & (results.history.step > 0)]
    terms = history.set_index("step").filter(regex="^loss_").dropna(how="all").dropna(axis=1, how="all")
    means = terms.groupby("step").mean().rename(columns=lambda name: name.removeprefix("loss_"))
    with _axes(results.name(arm), 3.4, 2.3) as axes:
        for (name, values), dashes in zip(means.items(), cycle(_DASHES), strict=False):
            axes.plot(values, color=colour_of(results, arm), linestyle=dashes, label=name)
        _legend(axes)
        axes.set(xlabel="Step", ylabel="Weighted term")
    return _figure(axes)


def heat_map(values: Tensor, title: str) -> Figure:
    with _axes(title, 3.4, 3) as axes:
        _figure(axes).colorbar(axes.imshow(values.detach().numpy(), cmap="viridis"))
        axes.set(xlabel="Wavelet coefficients", xticks=[], yticks=[])
    return _figure(axes)


def agreement(correlations: pd.DataFrame, title: str) -> Figure:
    import seaborn

    with _axes(title, 6.8, 4.8) as axes:
        numbers: Any = {"annot": True, "fmt": ".2f", "annot_kws": {"fontsize": 8}}
        seaborn.heatmap(
            correlations, vmin=-1, vmax=1, cmap="RdBu", cbar_kws={"label": "Rank correlation"}, ax=axes, **numbers
        )
        axes.set_xticks(axes.get_xticks(), list(correlations.columns), rotation=45, ha="right")
    return _figure(axes)


def score_against_cost(results: Results, cost: str) -> Figure | None:
    """`cost` is a column of `Results.costs`. Bicubic costs next to nothing, and would crowd the rest into a corner."""
    rows = results.primary_rows.set_index("arm").join(results.costs)
    rows = rows[(rows.parameters > 0) & (rows[cost] > 0) & rows["mean"].notna()]
    if rows.empty:
        return None
    ranks = rows["mean"].rank(method="first", ascending=not results.metric.higher_is_better)
    title = f"Score against cost, on {results.primary[0]}"
    if len(rows) > MOST_ARMS:
        rows, title = rows[ranks <= MOST_ARMS], f"{title}: the best {MOST_ARMS} arms"
    with _axes(title) as axes:
        for arm, row in rows.iterrows():
            style, name = _style(results, arm), f"{results.name(arm)} ({with_suffix(row.parameters)} parameters)"
            axes.plot(row[cost], row["mean"], linestyle="", markersize=7, label=name, **style)
            axes.plot([row[cost]] * 2, [row.mean_low, row.mean_high], color=style["color"], linewidth=1)
        if rows[cost].max() > 10 * rows[cost].min():
            _logarithmic(axes, "x")
        else:
            axes.set_xlim(0, 1.1 * rows[cost].max())
        if cost != "milliseconds":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.margins(y=0.12)
        axes.set(xlabel=_COST_NAMES[cost], ylabel=_score_label(results))
        _legend(axes)
    return _figure(axes)


def score_against_value(results: Results, sweep: Sweep) -> Figure:
    """A control that has no such number is a dashed line."""
    rows, values = results.primary_rows.set_index("arm"), list(sweep.values.values())
    swept = rows.loc[list(sweep.values)]
    name = results.labels.get(sweep.name, sweep.name)
    with _axes(f"Score against {name}") as axes:
        axes.plot(values, swept["mean"], color=_GREY, linewidth=1)
        for value, (arm, row) in zip(values, swept.iterrows(), strict=True):
            radius, label = row.mean_high - row["mean"], results.name(arm) if len(swept) <= MOST_ARMS else None
            axes.errorbar(value, row["mean"], radius, capsize=3, label=label, **_style(results, arm))
        others = {results.controls.get(arm) for arm in sweep.values} - {None, *sweep.values}
        for arm in sorted(map(str, others)):
            axes.axhline(rows["mean"][arm], color=colour_of(results, arm), linestyle="--", label=results.name(arm))
        least = min(abs(value) for value in values if value)
        if max(values) > 8 * least:
            axes.set_xscale("symlog", linthresh=least, linscale=0.4)  # Logarithmic, with room for a value of zero.
            axes.minorticks_off()
        ticks = values[:: math.ceil(len(values) / 8)]
        axes.set_xticks(ticks, [f"{value:.3g}" if value % 1 else f"{value:,.0f}" for value in ticks])
        axes.set(xlabel=name, ylabel=_score_label(results))
        _legend(axes)
    return _figure(axes)


def by_orientation(results: Results, title: str) -> Figure:
    """Each arm's gain over bicubic on edges of each orientation."""
    names = {"psnr_horizontal": "horizontal", "psnr_vertical": "vertical", "psnr_diagonal": "diagonal"}
    summary = results.summary[
        (results.summary.dataset == results.primary[0]) & results.summary.metric.isin(list(names))
    ]
    means = (
        summary.pivot(index="arm", columns="metric", values="mean").loc[results.arms, list(names)].rename(columns=names)
    )
    gains = means.drop(BICUBIC) - means.loc[BICUBIC]
    with _axes(title, 6.2) as axes:
        for edges, marker in zip(gains, "oXs", strict=True):
            colours = [colour_of(results, arm) for arm in gains.index]
            axes.scatter(gains[edges], range(len(gains)), c=to_rgba_array(colours), marker=marker, s=45)
            axes.plot([], [], marker, color=_GREY, label=edges)
        _name_rows(axes, [_wrapped(results.name(arm)) for arm in gains.index])
        axes.set(xlabel=_wrapped(f"PSNR (Y, dB), less {results.name(BICUBIC)}", 40))
        _legend(axes)
    return _figure(axes)


def image_gains(results: Results, arm: str, gains: pd.Series) -> Figure:
    import seaborn

    with _axes(results.name(arm), 6.2) as axes:
        colour = colour_of(results, arm)
        seaborn.barplot(x=gains.to_numpy(), y=range(len(gains)), orient="h", color=colour, saturation=1, ax=axes)
        _name_rows(axes, list(map(_wrapped, gains.index)))
        axes.set(xlabel=f"Gain over {results.name(BICUBIC)} in {primary_heading(results)}")
    return _figure(axes)


def trial_curves(reports: pd.DataFrame, winner: str, label: str) -> Figure:
    """`reports` has trial, step and objective. A cross marks where the scheduler stopped a trial."""
    ends = reports.sort_values("step").groupby("trial").tail(1)
    with _axes("Trials, and where they stopped") as axes:
        for trial, curve in reports.sort_values("step").groupby("trial"):
            if trial == winner:
                axes.plot(curve.step, curve.objective, color=_colours()[0], linewidth=2.2, label="winner", zorder=3)
            else:
                axes.plot(curve.step, curve.objective, color=_GREY, linewidth=1)
        if len(stopped := ends[ends.step < reports.step.max()]):
            axes.scatter(stopped.step, stopped.objective, marker="x", color="#b8401f", label="stopped early", zorder=3)
        axes.set(xlabel="Step", ylabel=label)
        axes.legend()
    return _figure(axes)


def setting_effect(values: pd.Series, objective: pd.Series, name: str, kind: str, label: str) -> Figure:
    """`kind` is how the setting was sampled: choice, uniform or log_uniform."""
    import seaborn

    with _axes(name, 3.4, 2.3) as axes:
        if kind == "choice":
            values = values.sort_values().astype(str)
            axes.margins(x=0.25)
        seaborn.scatterplot(x=values, y=objective[values.index], s=35, color=_GREY, ax=axes)
        if kind == "log_uniform":
            _logarithmic(axes, "x")
        axes.set(xlabel=name, ylabel=label)
    return _figure(axes)


def loss_shape(residuals: Tensor, losses: dict[str, Tensor]) -> Figure:
    with _axes("The loss of one coefficient", 4.2, 2.8, layout=None) as axes:
        for name, values in losses.items():
            axes.plot(residuals, values, label=name)
        axes.set(xlabel="Residual / scale", ylabel="Loss", ylim=(0, 6))
        axes.legend(loc="upper center")
        _figure(axes).subplots_adjust(0.12, 0.18, 0.98, 0.9)  # Automatic layout would double the time to draw.
    return _figure(axes)
