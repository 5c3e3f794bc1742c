"""The tables of comparison, results and ablation, and the effects of a factorial study."""

import math
from itertools import product
from typing import Any

import pandas as pd

from srcaps_lib.metrics import Metric
from srcaps_lib.report import wording
from srcaps_lib.report.table_formats import ABSENT, TICK, Cell, Table
from srcaps_lib.workbook.data.degradation import NONE
from srcaps_lib.workbook.settings.quoted import Quoted
from srcaps_lib.workbook.studies.designs import value_in_short
from srcaps_lib.workbook.studies.factors import factorial_effects, factors_of, levels_of
from srcaps_lib.workbook.studies.results import MEASURE, Measure, Results, in_order

_PAPERS_METRICS = "psnr", "ssim", "ms_ssim", "flip"
_MOST_SETTING_COLUMNS, _CHANGES = 4, "Changes"
Row = dict[tuple[str, str], Cell]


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


def _printed(score: float, metric: Metric) -> str:
    return f"{score:.2f}" if metric.unit == "dB" else wording.number(score, metric)


def _ranked(results: Results, measure: Measure) -> dict[str, Cell]:
    """By the digits that are printed, so that figures that look equal are marked alike. Two bests leave no second."""
    metric = results.metrics[measure[2]]
    means = results.summary.set_index([*MEASURE, "arm"])["mean"].sort_index()[measure].dropna()
    texts = means.map(lambda mean: _printed(mean, metric))
    ranks = texts.astype(float).rank(method="min", ascending=not metric.higher_is_better)
    is_marked = len(texts) > 1 and not results.is_smoke_test
    cells = {arm: Cell(text, int(ranks[arm]) if is_marked else None) for arm, text in texts.items()}
    return {arm: cells.get(arm, Cell(ABSENT)) for arm in results.arms}


def _about_marks(blocks: dict[str, dict[str, Row]]) -> list[str]:
    """Only of those that the table has."""
    ranks = {cell.rank for block in blocks.values() for row in block.values() for cell in row.values()}
    if 1 not in ranks:
        return []
    second = ", and the second is underlined unless the best is a tie" if 2 in ranks else ""
    return [f"The best measured score is in bold{second}."]


def _score_column(results: Results, measure: Measure) -> tuple[str, str]:
    return _set_name(results, measure[0]), wording.metric_heading(results.metrics[measure[2]], measure[1])


def _costs(results: Results, arm: str) -> Row:
    return {("", heading): Cell(text or ABSENT) for heading, text in wording.cost_cells(results, arm).items()}


def _condition(results: Results) -> Row:
    """Other test sets get columns of their own instead."""
    name, value = results.condition.setting, results.condition.value
    if name in ("", "test_data", "test_degradation"):
        return {}
    return {("", results.labels.get(name, name.capitalize())): Cell(f"×{value}" if name == "scale" else value)}


def comparison_table(groups: list[Results], quoted: Quoted) -> Table:
    """A block for each condition. Results that share their condition give further test sets."""
    blocks: dict[str, dict[str, Row]] = {}
    costs: dict[tuple[str, str], Row] = {}
    for results in in_order(groups):
        key = results.condition.value if _condition(results) else ""
        block = blocks.setdefault(key, {})
        for arm in results.arms:
            block.setdefault(arm, {("", "Method"): Cell(results.name(arm))} | _condition(results))
            costs[key, arm] = _costs(results, arm)
        for measure in _shown_measures(results):
            for arm, cell in _ranked(results, measure).items():
                block[arm][_score_column(results, measure)] = cell
    for (key, arm), cells in costs.items():
        blocks[key][arm] |= cells

    caption = _about_marks(blocks)
    if any(replicate.passes > 1 for results in groups for replicate in results.replicates):
        caption.append("A + marks a self-ensemble of eight flips and turns.")
    caption += _add_quoted(blocks, groups, quoted)
    caption.append(wording.how_costs_are_counted(*groups))
    return Table(" ".join(caption), [list(block.values()) for block in blocks.values()])


def _scale_of(results: Results) -> int:
    """In an analysis, the test pictures may no longer be at hand."""
    return results.tests[0].scale if results.tests else next(iter(results.runs.values()))[0].config.recipe.budget.scale


def _add_quoted(blocks: dict[str, dict[str, Row]], groups: list[Results], quoted: Quoted) -> list[str]:
    """Puts each figure under the column of its scale, set and metric. Returns what the caption must say."""
    is_by_scale, left_out = groups[0].condition.setting == "scale", []
    for label, figures in quoted.items():
        method = figures.get("method", label)
        name, sets = f"{method} (quoted)", {key: value for key, value in figures.items() if isinstance(value, dict)}
        # A row that names no scale cannot be placed among several.
        own_scale = figures.get("scale", None if is_by_scale else _scale_of(groups[0]))
        matching = [results for results in groups if _scale_of(results) == own_scale]
        row: Row = {}
        for dataset, scores in sets.items():
            missing = set(scores)
            for results in matching:
                for measure in _shown_measures(results):
                    column, metric = _score_column(results, measure), measure[2]
                    if column[0].lower() == dataset.lower() and metric in scores:
                        row[column] = Cell(_printed(scores[metric], results.metrics[metric]))
                        missing.discard(metric)
            if missing and matching:
                left_out.append(f"{method}'s {' and '.join(sorted(missing))} on {dataset}")
        if not matching:
            left_out.append(f"{method} at ×{own_scale}" if own_scale else f"{method}, which names no scale")
        if row:
            row |= {("", "Method"): Cell(name)} | (_condition(matching[0]) if is_by_scale else {})
            row["", "Parameters"] = Cell(figures.get("parameters", ABSENT))
            row["", "Multiply-adds"] = Cell(figures.get("multiply_adds", ABSENT))
            blocks.setdefault(matching[0].condition.value if is_by_scale else "(quoted)", {})[name] = row
    sentences = ["Quoted rows were published by others, and are neither measured nor ranked here."] if quoted else []
    if left_out:
        sentences.append(f"These quoted figures have no place in this table: {'; '.join(left_out)}.")
    return sentences


def results_table(results: Results) -> Table | None:
    """As the SRCaps paper has it: a block for each test set, and its four metrics on RGB."""
    blocks: dict[str, dict[str, Row]] = {}
    for images, name in product(results.tests, _PAPERS_METRICS):
        if (measure := (images.name, "rgb", name)) not in results.measures:
            continue
        (dataset, heading), block = _score_column(results, measure), blocks.setdefault(images.name, {})
        for arm, cell in _ranked(results, measure).items():
            names = {("", "Test set"): Cell(dataset), ("", "Method"): Cell(results.name(arm))}
            block.setdefault(arm, names)["", heading] = cell
    caption = " ".join([f"Means over seeds{_under(results)}, set by set.", *_about_marks(blocks)])
    return Table(caption, [list(block.values()) for block in blocks.values()]) if blocks else None


def _is_switch(values: dict[str, Any]) -> bool:
    return all(value is None or isinstance(value, bool) for value in values.values())


def _column_of(results: Results, name: str, values: dict[str, Any]) -> tuple[str, dict[str, str]]:
    """Its heading, and each arm's cell. A term that the arms have at one weight or not at all is a switch too."""
    levels = levels_of(values)
    if name.endswith(" weight") and len(levels) == 2 and 0 in levels:
        term = name.removesuffix(" weight")
        name = term if max(levels) == 1 else f"{max(levels):g}*{term}"
        values = {arm: weight > 0 for arm, weight in values.items()}
    heading = name if name in results.arms else results.labels.get(name, name)
    if _is_switch(values):
        return heading, {arm: TICK if value else "" for arm, value in values.items()}
    return heading, {arm: ABSENT if value is None else value_in_short(name, value) for arm, value in values.items()}


def _in_words(heading: str, cell: str) -> str:
    return {TICK: heading, "": f"no {heading}"}.get(cell, f"{heading}={cell}")


def _under(results: Results) -> str:
    return f", under {results.condition}" if results.condition else ""


def _setting_columns(results: Results) -> dict[str, dict[str, str]]:
    """One for each setting in which the arms differ. Too many for a page become one, with each arm's changes."""
    columns = dict(_column_of(results, name, values) for name, values in factors_of(results).items())
    if len(columns) <= _MOST_SETTING_COLUMNS:
        return columns
    factors = factors_of(results, splits_losses=False)
    columns = dict(_column_of(results, name, values) for name, values in factors.items())
    changes = {}
    for arm in results.runs:
        control = results.controls[arm] if results.controls.get(arm) in results.runs else arm
        changed = [(heading, cells[arm]) for heading, cells in columns.items() if cells[arm] != cells[control]]
        changed.sort(key=lambda change: not change[1])  # What it lacks comes last, or "no a, b" would deny both.
        changes[arm] = ", ".join(_in_words(*change) for change in changed)
    return {_CHANGES: changes}


def ablation_table(results: Results) -> Table | None:
    if len(results.runs) < 2:
        return None
    dataset, columns, rows = _set_name(results, results.primary[0]), _setting_columns(results), []
    controls = list(dict.fromkeys(results.controls.values()))
    summary = results.summary.set_index([*MEASURE, "arm"]).sort_index()
    costs = {arm: _costs(results, arm) for arm in results.runs}
    has_costs = len(set(map(repr, costs.values()))) > 1 and _CHANGES not in columns  # Beside that there is no room.
    for arm in results.runs:
        row = {("", f"Arm{_under(results)}"): Cell(results.name(arm))}
        for measure in (each for each in _shown_measures(results) if each[0] == results.primary[0]):
            found = summary.loc[(*measure, arm)]
            score = wording.with_radius(found["mean"], found.mean_high, results.metrics[measure[2]])
            row[_score_column(results, measure)] = Cell(ABSENT if results.failed(arm) else score)
        found = summary.loc[(*results.primary, arm)]
        change = wording.with_radius(found.difference, found.difference_high, results.metric, signed=True)
        obstacle = None if results.is_smoke_test else results.obstacle(arm)
        row[dataset, f"Δ {results.metric.label}"] = Cell(obstacle or (change if found.control else ""))
        if len(controls) > 1:
            row[dataset, "Against"] = Cell(results.name(found.control))
        row |= {("", heading): Cell(cells[arm]) for heading, cells in columns.items()}
        rows.append(row | costs[arm] if has_costs else row)

    counts = {len(runs) for runs in results.runs.values()}
    seeds = f"up to {max(counts)}" if len(counts) > 1 else str(max(counts))
    against = results.name(controls[0]) if len(controls) == 1 else "each arm's control"
    spread = f"Means over {seeds} seeds, with 95% t intervals" if max(counts) > 1 else "One seed each"
    about_costs = wording.how_costs_are_counted(results) if has_costs else "The comparison has the costs."
    caption = f"{spread}{_under(results)}. Δ is the difference from {against}, paired by seed. {about_costs}"
    return Table(caption, [rows])


def effects_table(results: Results) -> Table | None:
    factors, metric, rows = factors_of(results), results.metric, []
    for effect in factorial_effects(results):
        names = []
        for name, level in effect.levels.items():
            heading, cells = _column_of(results, name, factors[name])
            names.append(_in_words(heading, next(cells[arm] for arm, value in factors[name].items() if value == level)))
        mean, radius = effect.estimate.mean, effect.estimate.radius()
        row = {
            "Effect": " × ".join(names),
            f"Δ {wording.primary_heading(results)}": wording.with_radius(mean, mean + radius, metric, signed=True),
            "Kind": "main effect" if len(names) == 1 else "interaction",
            "p": "" if math.isnan(radius) else wording.p_value(effect.estimate.p_beyond()),
        }
        rows.append(row)
    spread = ", with 95% t intervals over paired seeds, not adjusted" if wording.has_intervals(results) else ""
    caption = (
        f"On {_set_name(results, results.primary[0])}{_under(results)}{spread}. A main effect is the mean over the "
        "other settings' values. An interaction is how much one setting's effect grows with the other."
    )
    return Table.of_frame(pd.DataFrame(rows), caption) if rows else None
