"""The tables of comparison, results and ablation, and the effects of a factorial study."""

import math
from itertools import product
from typing import Any

import pandas as pd

from srcaps_lib.metrics import Metric
from srcaps_lib.report import wording
from srcaps_lib.report.table_formats import ABSENT, TICK, Cell, Table
from srcaps_lib.workbook.data.degradation import NONE
from srcaps_lib.workbook.studies.designs import value_in_short
from srcaps_lib.workbook.studies.factors import factorial_effects, factors_of, levels_of
from srcaps_lib.workbook.studies.results import Results, in_order

_PAPERS_METRICS = "psnr", "ssim", "ms_ssim", "flip"
Labels = dict[str, str]  # The user's own names for arms.


def _shown_measures(results: Results) -> list[tuple[str, str, str]]:
    """For each test set PSNR and SSIM, and the primary metric if it is another."""
    _, protocol, primary = results.primary
    datasets = dict.fromkeys(dataset for dataset, _, _ in results.measures)
    wanted = [(dataset, protocol, name) for dataset in datasets for name in dict.fromkeys(("psnr", "ssim", primary))]
    return [measure for measure in wanted if measure in results.measures]


def _set_name(results: Results, dataset: str) -> str:
    """With how its inputs were degraded. The analysis has put that into the name already."""
    if not results.tests or results.tests[0].degradation == NONE or results.tests[0].renamed_from:
        return dataset
    return f"{dataset} under {results.tests[0].degradation}"


def _ranked(means: pd.Series, metric: Metric) -> dict[str, Cell]:
    """By the digits that are printed, so that figures that look equal are marked alike."""
    texts = means.map(lambda mean: f"{mean:.2f}" if metric.unit == "dB" else wording.number(mean, metric))
    printed = texts[means.notna()].astype(float)
    ranks = printed.rank(method="dense", ascending=not metric.higher_is_better)
    return {
        arm: Cell(texts[arm], int(ranks[arm]) if len(printed) > 1 else None) if arm in printed else Cell(ABSENT)
        for arm in means.index
    }


def comparison_table(groups: list[Results], labels: Labels) -> Table:
    """A block for each condition. Results that share their condition give further test sets."""
    blocks: dict[str, dict[str, dict[tuple[str, str], Cell]]] = {}
    for results in in_order(groups):
        name, value = results.condition.setting, results.condition.value
        is_other_set = name in ("test_data", "test_degradation")
        block = blocks.setdefault("" if is_other_set else value, {})
        for arm in results.arms:
            row = block.setdefault(arm, {("", "Method"): Cell(labels.get(arm, arm))})
            if name and not is_other_set:
                row["", labels.get(name, name.capitalize())] = Cell(f"×{value}" if name == "scale" else value)
            row |= {("", heading): Cell(text or ABSENT) for heading, text in wording.cost_cells(results, arm).items()}
        means = results.summary.set_index(["dataset", "protocol", "metric", "arm"])["mean"].sort_index()
        for measure in _shown_measures(results):
            metric = results.metrics[measure[2]]
            for arm, cell in _ranked(means[measure], metric).items():
                block[arm][_set_name(results, measure[0]), wording.metric_heading(metric, measure[1])] = cell
    caption = f"The best score is in bold, and the second is underlined. {groups[0].meter}"
    return Table(caption, [list(block.values()) for block in blocks.values()])


def results_table(results: Results, labels: Labels) -> Table | None:
    """As the SRCaps paper has it: a block for each test set, and its four metrics on RGB."""
    means = results.summary.set_index(["dataset", "protocol", "metric", "arm"])["mean"].sort_index()
    blocks: dict[str, dict[str, dict[tuple[str, str], Cell]]] = {}
    for images, name in product(results.tests, _PAPERS_METRICS):
        if (images.name, "rgb", name) not in results.measures:
            continue
        metric, block = results.metrics[name], blocks.setdefault(images.name, {})
        cells = _ranked(means[images.name, "rgb", name], metric)
        for arm in results.arms:
            names = {
                ("", "Test set"): Cell(_set_name(results, images.name)),
                ("", "Method"): Cell(labels.get(arm, arm)),
            }
            block.setdefault(arm, names)["", wording.metric_heading(metric, "rgb")] = cells[arm]
    caption = f"Means over seeds{_under(results)}. For each set, the best is in bold and the second is underlined."
    return Table(caption, [list(block.values()) for block in blocks.values()]) if blocks else None


def _is_switch(values: dict[str, Any]) -> bool:
    return all(value is None or isinstance(value, bool) for value in values.values())


def _column_of(name: str, values: dict[str, Any]) -> tuple[str, dict[str, str]]:
    """Its heading, and each arm's cell. A term that the arms have at one weight or not at all is a switch too."""
    levels = levels_of(values)
    if name.endswith(" weight") and len(levels) == 2 and 0 in levels:
        term = name.removesuffix(" weight")
        name = term if max(levels) == 1 else f"{max(levels):g}*{term}"
        values = {arm: weight > 0 for arm, weight in values.items()}
    if _is_switch(values):
        return name, {arm: TICK if value else "" for arm, value in values.items()}
    return name, {arm: ABSENT if value is None else value_in_short(name, value) for arm, value in values.items()}


def _under(results: Results) -> str:
    return f", under {results.condition}" if results.condition else ""


def _renamed(heading: str, results: Results, labels: Labels) -> str:
    return heading if heading in results.arms else labels.get(heading, heading)


def ablation_table(results: Results, labels: Labels) -> Table | None:
    columns = dict(_column_of(name, values) for name, values in factors_of(results).items())
    if len(results.runs) < 2:
        return None
    dataset, rows = _set_name(results, results.primary[0]), []
    controls = list(dict.fromkeys(results.controls.values()))
    summary = results.summary.set_index(["dataset", "protocol", "metric", "arm"]).sort_index()
    for arm in results.runs:
        row = {("", f"Arm{_under(results)}"): Cell(labels.get(arm, arm))}
        row |= {("", _renamed(heading, results, labels)): Cell(cells[arm]) for heading, cells in columns.items()}
        row |= {("", heading): Cell(text or ABSENT) for heading, text in wording.cost_cells(results, arm).items()}
        for measure in (each for each in _shown_measures(results) if each[0] == results.primary[0]):
            found, metric = summary.loc[(*measure, arm)], results.metrics[measure[2]]
            heading = wording.metric_heading(metric, measure[1])
            score = wording.with_radius(found["mean"], found.mean_high, metric)
            row[dataset, heading] = Cell(ABSENT if results.failed(arm) else score)
        found = summary.loc[(*results.primary, arm)]
        change = wording.with_radius(found.difference, found.difference_high, results.metric, signed=True)
        row[dataset, f"Δ {results.metric.label}"] = Cell(results.obstacle(arm) or (change if found.control else ""))
        if len(controls) > 1:
            row[dataset, "Against"] = Cell(labels.get(found.control, found.control))
        rows.append(row)

    counts = {len(runs) for runs in results.runs.values()}
    seeds = f"up to {max(counts)}" if len(counts) > 1 else str(max(counts))
    against = labels.get(controls[0], controls[0]) if len(controls) == 1 else "each arm's control"
    spread = f"Means over {seeds} seeds, with 95% t intervals" if max(counts) > 1 else "One seed each"
    return Table(
        f"{spread}{_under(results)}. Δ is the difference from {against}, paired by seed. {results.meter}", [rows]
    )


def effects_table(results: Results, labels: Labels) -> Table | None:
    factors, metric, rows = factors_of(results), results.metric, []
    for effect in factorial_effects(results):
        names = []
        for name, level in effect.levels.items():
            heading, cells = _column_of(name, factors[name])
            heading = _renamed(heading, results, labels)
            cell = next(cells[arm] for arm, value in factors[name].items() if value == level)
            names.append({TICK: heading, "": f"no {heading}"}.get(cell, f"{heading}={cell}"))
        mean, radius = effect.estimate.mean, effect.estimate.radius()
        row = {
            "Effect": " × ".join(names),
            "Kind": "main effect" if len(names) == 1 else "interaction",
            f"Δ {wording.primary_heading(results)}": wording.with_radius(mean, mean + radius, metric, signed=True),
            "p": "" if math.isnan(radius) else wording.p_value(effect.estimate.p_beyond()),
        }
        rows.append(row)
    caption = (
        f"On {_set_name(results, results.primary[0])}{_under(results)}, with 95% t intervals over paired seeds, not "
        "adjusted. A main effect is the mean over the other settings' values. An interaction is how much one "
        "setting's effect grows with the other."
    )
    return Table.of_frame(pd.DataFrame(rows), caption) if rows else None
