"""The verdict, and the tables and plots of scores behind it."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from markupsafe import Markup

from srcaps_lib.metrics import Metric
from srcaps_lib.metrics.scoring import ORIENTATION_METRICS
from srcaps_lib.report import figures, published, verdict_text, wording
from srcaps_lib.report.html import Section, blocks, join, plots, section
from srcaps_lib.report.privacy import public_text
from srcaps_lib.workbook.studies.designs import BICUBIC
from srcaps_lib.workbook.studies.results import Results, in_order, trend_of

_NEWS = ("fades", "grows", "changes sign")
_PROTOCOL_NAMES = {"y": "Y protocol: luminance, border cut", "rgb": "RGB protocol: all channels, whole image"}


def verdict(conditions: list[Results]) -> Section:
    last = conditions[-1]
    (kind, headline), evidence = verdict_text.headline(last), verdict_text.evidence(last)
    if len(conditions) > 1:
        trends = verdict_text.trends(conditions)
        news = [text for arm, text in trends.items() if len(trends) <= 3 or trend_of(arm, conditions) in _NEWS]
        evidence = [*evidence[:2], *news, *evidence[2:]]
    notes = list(dict.fromkeys(map(public_text, _notes(conditions))))
    text = "\n".join([headline, *evidence, *notes])
    return section("Verdict", blocks.answer(kind, headline, evidence), blocks.notes(notes), text=text)


def rankings(conditions: list[Results]) -> Section:
    """For methods that were only scored. Each condition has its own, since they may have other methods."""
    answers = [blocks.answer(*verdict_text.headline(results), verdict_text.evidence(results)) for results in conditions]
    notes = list(dict.fromkeys(map(public_text, _notes(conditions))))
    lines = [
        line for results in conditions for line in (verdict_text.headline(results)[1], *verdict_text.evidence(results))
    ]
    return section("Verdict", *answers, blocks.notes(notes), text="\n".join([*lines, *notes]))


def _notes(conditions: list[Results]) -> Iterator[str]:
    """Each names its condition, unless it holds under all."""
    for results in conditions:
        yield from verdict_text.failures(results)
        causes = [] if results is conditions[-1] else verdict_text.causes(results)  # The last one's are in its answer.
        for note in (*causes, *results.notes):
            holds_under_all = all(note in each.notes for each in conditions)
            yield note if holds_under_all else f"Under {results.condition}: {note}"


def _table(table: pd.DataFrame) -> Markup:
    rows = [[blocks.badge(v) if k == "Verdict" else v for k, v in row.items()] for row in table.to_dict("records")]
    return blocks.table(list(table.columns), rows)


def _primary_table(results: Results, ranked: bool) -> Markup:
    table = wording.primary_table(results, ranked=ranked)
    text = f"{wording.measure_name(results)}, from final weights."
    if results.condition:
        text += f" This is the last condition, {results.condition}, as are all parts that name no other."
    if wording.has_intervals(results):
        text += " ± is a 95% t interval over seeds."
    if "Interval" in table:
        text += " Differences are paired by seed, which often narrows their intervals."
    if "p" in table:
        text += " Each interval and p-value is the one that its verdict rests on, and allows for the number of arms."
        if results.margin:
            text += f" Equivalent means that the interval lies within ±{wording.margin(results)}, and its p says so."
    if results.is_smoke_test:
        text += " This is a smoke test, whose scores mean nothing."
    elif (results.effects.pairs == 1).any():
        text += " A difference without an interval rests on one run, so training variation is unmeasured."
    return join(_table(table), blocks.caption(text), _published(results))


def _published(results: Results) -> Markup:
    if not results.tests or results.primary[1:] != ("y", "psnr"):
        return Markup()
    images = results.tests[0]
    listed = ", ".join(f"{published.NAMES[model]} {value:.2f}" for model, value in published.on_set(images).items())
    return blocks.caption(f"Published for {images.name}, at full size and budget: {listed} dB.") if listed else Markup()


def score_table(results: Results) -> Section:
    return section("Scores", _primary_table(results, ranked=False))


def leaderboard(results: Results) -> Section:
    return section("Leaderboard", _primary_table(results, ranked=True))


def _by_control(results: Results) -> dict[str, list[str]]:
    controls = results.controls
    return {control: [arm for arm in controls if controls[arm] == control] for control in controls.values()}


def effects(results: Results) -> Section | None:
    """One plot for each control, since differences from different ones cannot be compared."""
    charts = [
        figures.forest(results, part, wording.measure_name(results))
        for arms in _by_control(results).values()
        for part in figures.plot_by_plot(results, arms, len(arms))
    ]
    text = "The diamond is the difference."
    if results.effects.difference_low.notna().any():
        text = "Each dot is one seed's difference. The diamond is their mean, and the bar its interval."
    if results.margin:
        text += " The shaded band is the margin of equivalence."
    return section("Effects", plots(charts, "single"), blocks.caption(text)) if charts else None


def conditions(conditions: list[Results]) -> Section | None:
    last = conditions[-1]
    if len(conditions) == 1 or not last.controls:
        return None
    parts = [part for arms in _by_control(last).values() for part in figures.plot_by_plot(last, arms)]
    charts = [figures.effect_by_condition(in_order(conditions), part) for part in parts]
    text = "Bars are 95% intervals, not adjusted. " if last.effects.difference_low.notna().any() else ""
    if wording.judges(last):
        text += f"Only {last.condition} has verdicts. The sentences allow for every arm and condition."
    return section(
        "Across conditions",
        plots(charts, "plots" if len(charts) > 1 else "single"),
        blocks.items(list(verdict_text.trends(conditions).values())),
        blocks.caption(text),
        blocks.folded("The numbers", _table(wording.primary_table(*in_order(conditions)))),
    )


def _cell(row: Any, metric: Metric) -> Markup:
    change = wording.with_radius(row.difference, row.difference_high, metric, signed=True) if row.control else ""
    return blocks.stacked(wording.number(row.mean, metric), change.removeprefix(wording.MISSING))


def _metrics_table(results: Results, dataset: str, protocol: str, names: list[str]) -> Markup:
    chosen = results.summary[(results.summary.dataset == dataset) & (results.summary.protocol == protocol)]
    cells = {(row.arm, row.metric): _cell(row, results.metrics[row.metric]) for row in chosen.itertuples()}
    against = {arm: f"against {results.name(control)}" for arm, control in results.controls.items()}
    rows = [
        [blocks.stacked(results.name(arm), against.get(arm, "")), *(cells[arm, name] for name in names)]
        for arm in results.arms
    ]
    return blocks.table(["Arm", *(wording.metric_heading(results.metrics[name], protocol) for name in names)], rows)


def all_scores(results: Results) -> Section:
    parts = []
    for dataset, protocol in dict.fromkeys(measure[:2] for measure in results.measures):
        title = f"{dataset} · {_PROTOCOL_NAMES[protocol]}"
        scored = results.scored(dataset, protocol)
        # Those by orientation have a part of their own, unless they are all that there is.
        table = _metrics_table(
            results, dataset, protocol, [n for n in scored if n not in ORIENTATION_METRICS] or scored
        )
        parts.append(blocks.folded(title, table))
    text = "Exploratory: under each mean is the difference from the arm's control"
    text += ", with an unadjusted 95% interval." if results.effects.difference_low.notna().any() else "."
    return section("Other metrics", blocks.caption(text), *parts, blocks.notes(results.missing_scores))


def orientation(results: Results) -> Section | None:
    dataset = results.primary[0]
    if not (names := [name for name in results.scored(dataset, "y") if name in ORIENTATION_METRICS]):
        return None
    has_gains = BICUBIC in results.arms and len(results.arms) > 1 and len(names) == len(ORIENTATION_METRICS)
    return section(
        "Edge orientation",
        plots([figures.by_orientation(results, f"Edges in {dataset}")], "single") if has_gains else "",
        blocks.caption(
            "PSNR (Y) over the reference's edge pixels, split by the edge's direction. Directions differ in "
            "difficulty, so compare arms: one that is weak on diagonals has a lower gap than the rest."
        ),
        blocks.folded("The numbers", _metrics_table(results, dataset, "y", names)),
    )
