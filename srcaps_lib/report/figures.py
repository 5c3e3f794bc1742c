"""The plots. Each function returns a matplotlib Figure and leaves pyplot's state alone."""

import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator
from torch import Tensor

from srcaps_lib.config.kinds import CONTROL
from srcaps_lib.experiments.designs import BICUBIC
from srcaps_lib.experiments.results import Results
from srcaps_lib.report.wording import interval_of, with_unit

ARMS_PER_PLOT = 5
_INK, _GREY, _BAND = "#1d2530", "#8792a2", "#e3edf8"
_VERDICT_COLOURS = {"better": "#1a7f4b", "equivalent": "#1d5fa8", "worse": "#b8401f"}


@contextmanager
def _axes(title: str, width: float = 5.2, height: float = 3.4, layout: Any = "constrained") -> Iterator[Axes]:
    # Dollar signs in a name are text, not mathematics.
    style = {"text.parse_math": False, "grid.color": "#e8ebf0", "axes.formatter.useoffset": False, "font.size": 10}
    with sns.axes_style("whitegrid"), matplotlib.rc_context(style):  # type: ignore[arg-type]
        axes = Figure((width, height), layout=layout).subplots()
        axes.set_title(textwrap.fill(title, round(9 * width)), loc="left", fontsize=10.5)
        yield axes
        if legend := axes.get_legend():
            legend.set_title("")
            for text in legend.get_texts():
                text.set_fontsize(9)
        sns.despine(ax=axes)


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


def _legend(axes: Axes, **place: Any) -> None:
    """Left to itself, matplotlib drops a name that begins with an underscore."""
    parts: list[Any] = [*axes.containers, *axes.lines]
    named = [part for part in parts if not re.match("_child|_nolegend", part.get_label())]
    axes.legend(named, [f" {part.get_label()}" for part in named], **place)


def _palette(names: list[str], control: str) -> dict[str, Any]:
    others = [name for name in names if name != control]
    return {control: _INK} | dict(zip(others, sns.color_palette("colorblind", max(len(others), 1)), strict=False))


def _short(name: str) -> str:
    return name if len(name) <= 36 else f"{name[:16]}…{name[-19:]}"


def _difference_label(results: Results, control: str) -> str:
    return with_unit(f"Difference from {_short(control)}", results.metric)


def forest(results: Results, arms: list[str], title: str) -> Figure:
    """For arms of one control: the mean difference from it, its interval, and each seed's own difference."""
    rows = results.effects[results.effects.arm.isin(arms)]
    rows = rows.sort_values("difference", ascending=not results.metric.higher_is_better)
    with _axes(title, 5.6, 1.2 + 0.42 * max(len(rows), 1.5)) as axes:
        axes.axvline(0, color=_INK, linewidth=1)
        if results.margin:
            axes.axvspan(-results.margin, results.margin, color=_BAND, zorder=0)
        for place, row in enumerate(rows.itertuples()):
            colour, seeds = _VERDICT_COLOURS.get(row.verdict, _INK), results.differences(row.arm)
            axes.plot(seeds, [place + 0.12] * len(seeds), "o", color=_GREY, markersize=3.5)
            axes.plot(interval_of(row)[:2], [place - 0.12] * 2, color=colour, linewidth=2)
            axes.plot(row.difference, place - 0.12, "D", color=colour, markersize=5)
        axes.set_yticks(range(len(rows)), [f"{_short(row.arm)}\n{row.verdict}".strip() for row in rows.itertuples()])
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.grid(visible=False, axis="y")
        axes.set(xlabel=_difference_label(results, results.controls[arms[0]]), ylim=(len(rows) - 0.4, -0.6))
    return _figure(axes)


def effect_by_condition(conditions: list[Results], arms: list[str]) -> Figure:
    """For arms of one control."""
    last, control = conditions[-1], conditions[-1].controls[arms[0]]
    name, colours = last.condition.partition("=")[0], _palette(arms, control)
    with _axes(f"The effect under each value of {name}") as axes:
        axes.axhline(0, color=_INK, linewidth=1)
        if last.margin:
            axes.axhspan(-last.margin, last.margin, color=_BAND, zorder=0)
        for index, arm in enumerate(arms):
            effects, shift = [results.effect(arm) for results in conditions], 0.05 * (index - (len(arms) - 1) / 2)
            means, radii = [effect.mean for effect in effects], [effect.radius() for effect in effects]
            places = [place + shift for place in range(len(effects))]
            axes.errorbar(places, means, radii, marker="D", markersize=5, color=colours[arm], label=_short(arm))
        axes.set_xticks(range(len(conditions)), [_short(each.condition.partition("=")[2]) for each in conditions])
        axes.set(xlabel=name, ylabel=_difference_label(last, control), xlim=(-0.4, len(conditions) - 0.6))
        _legend(axes, loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2, frameon=False)  # Clear of the intervals.
    return _figure(axes)


def tuning_curves(results: Results, arms: list[str], label: str) -> Figure:
    colours, sign = _palette(arms, CONTROL), 1 if results.metric.higher_is_better else -1
    with _axes(f"Trials under {results.condition}" if results.condition else "Trials") as axes:
        for arm in arms:
            tuning = results.tunings[arm]
            axes.plot(list(tuning.curve), list(tuning.curve.values()), ".-", color=colours[arm], label=_short(arm))
            best = tuning.value(tuning.best), tuning.scores[tuning.best]
            axes.plot(*best, "o", color=colours[arm], markersize=11, fillstyle="none")
        # One trial that nearly diverged would flatten all others.
        merits = (sign * pd.Series([score for arm in arms for score in results.tunings[arm].scores.values()])).dropna()
        if (spread := merits.max() - merits.quantile(0.3)) > 0 and merits.min() < merits.max() - 6 * spread:
            axes.set_ylim(*sorted(sign * (merits.max() + share * spread) for share in (-6, 0.5)))
        _logarithmic(axes, "x")
        axes.set(xlabel=tuning.name, ylabel=label)
        _legend(axes)
    return _figure(axes)


def curves(history: pd.DataFrame, column: str, title: str, label: str, control: str = "", log: bool = False) -> Figure:
    """`column` by step for each arm: the mean over seeds, in a band from the lowest seed to the highest."""
    history = history.dropna(subset=column)
    arms = list(history.arm.unique())
    with _axes(title) as axes:
        sns.lineplot(
            history, x="step", y=column, hue="arm", palette=_palette(arms, control), errorbar=("pi", 100), ax=axes
        )
        axes.set(xlabel="Step", ylabel=label)
        if log:
            _logarithmic(axes, "y")
    return _figure(axes)


def loss_terms(history: pd.DataFrame, title: str) -> Figure:
    """One arm's loss terms, averaged over seeds. The axis is linear because losses can be negative."""
    terms = history.set_index("step").filter(regex="^loss_").dropna(how="all").dropna(axis=1, how="all")
    means = terms.groupby("step").mean().rename(columns=lambda name: name.removeprefix("loss_"))
    with _axes(_short(title), 3.4, 2.3) as axes:
        sns.lineplot(means, dashes=False, palette="colorblind", ax=axes)
        axes.set(xlabel="Step")
    return _figure(axes)


def heat_map(values: Tensor, title: str) -> Figure:
    with _axes(title, 3.4, 3) as axes:
        sns.heatmap(values.detach().numpy(), cmap="viridis", square=True, xticklabels=False, yticklabels=False, ax=axes)
    return _figure(axes)


def agreement(correlations: pd.DataFrame, title: str) -> Figure:
    with _axes(title, 6.2, 4.8) as axes:
        sns.heatmap(correlations, vmin=-1, vmax=1, cmap="vlag_r", annot=True, fmt=".2f", cbar=False, ax=axes)
        axes.set(xlabel="", ylabel="")
    return _figure(axes)


def quality_against_cost(table: pd.DataFrame, cost: str, quality: str) -> Figure:
    """`table` has a row per arm, with its model and the two columns."""
    with _axes(f"Quality against {cost[0].lower()}{cost[1:]}") as axes:
        sns.scatterplot(table, x=cost, y=quality, hue="model", style="model", palette="colorblind", s=70, ax=axes)
        axes.set_xlim(0, 1.08 * table[cost].max())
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
    gains = (means.drop(BICUBIC) - means.loc[BICUBIC]).reset_index().melt("arm", var_name="edges", value_name="gain")
    with _axes(title, 6.2, 1.5 + 0.3 * (len(means) - 1)) as axes:
        sns.scatterplot(gains, x="gain", y="arm", hue="edges", style="edges", palette="colorblind", s=55, ax=axes)
        axes.set_yticks(range(len(means) - 1), [_short(arm) for arm in means.drop(BICUBIC).index])
        axes.set(xlabel="PSNR gain over bicubic (dB)", ylabel="", ylim=(len(means) - 1.5, -0.5))
        if axes.get_legend():
            sns.move_legend(axes, "upper left", bbox_to_anchor=(1, 1), frameon=False)
    return _figure(axes)


def image_gains(gains: pd.Series, title: str) -> Figure:
    with _axes(title, 6.2, 1.1 + 0.26 * len(gains)) as axes:
        axes.barh(range(len(gains)), gains, color=sns.color_palette("colorblind")[0])
        axes.set_yticks(range(len(gains)), map(_short, gains.index))
        axes.invert_yaxis()
    return _figure(axes)


def trial_curves(reports: pd.DataFrame, winner: str, label: str) -> Figure:
    """`reports` has trial, step and objective. A cross marks where the scheduler stopped a trial."""
    ends = reports.sort_values("step").groupby("trial").tail(1)
    with _axes("Trials, and where they stopped") as axes:
        sns.lineplot(reports, x="step", y="objective", units="trial", estimator=None, color=_GREY, linewidth=1, ax=axes)
        sns.lineplot(reports[reports.trial == winner], x="step", y="objective", linewidth=2.2, label="winner", ax=axes)
        if len(stopped := ends[ends.step < reports.step.max()]):
            axes.scatter(stopped.step, stopped.objective, marker="x", color="#b8401f", label="stopped early", zorder=3)
        axes.set(xlabel="Step", ylabel=label)
        axes.legend()
    return _figure(axes)


def setting_effect(values: pd.Series, objective: pd.Series, name: str, kind: str) -> Figure:
    """`kind` is how the setting was sampled: choice, uniform or log_uniform."""
    with _axes(name, 3.4, 2.3) as axes:
        if kind == "choice":
            order = [str(value) for value in sorted(values.unique())]
            sns.stripplot(x=values.astype(str), y=objective, order=order, jitter=0, ax=axes)
        else:
            sns.scatterplot(x=values, y=objective, ax=axes)
        if kind == "log_uniform":
            _logarithmic(axes, "x")
        axes.set(xlabel="", ylabel="")
    return _figure(axes)


def loss_shape(residuals: Tensor, losses: dict[str, Tensor]) -> Figure:
    with _axes("The loss of one coefficient", 4.2, 2.8, layout=None) as axes:
        for name, values in losses.items():
            axes.plot(residuals, values, label=name)
        axes.set(xlabel="Residual / scale", ylim=(0, 6))
        axes.legend(loc="upper center")
        _figure(axes).subplots_adjust(0.08, 0.18, 0.98, 0.9)  # Automatic layout would double the time to draw.
    return _figure(axes)
