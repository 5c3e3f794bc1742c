"""What tuning and searches tried."""

import math

import pandas as pd

from srcaps_lib.metrics import METRICS
from srcaps_lib.report import figures, wording
from srcaps_lib.report.html import Section, blocks, plots, section
from srcaps_lib.workbook.studies.defaults import LONGEST_TRIAL
from srcaps_lib.workbook.studies.results import Results
from srcaps_lib.workbook.studies.search import Trials


def tuning(conditions: list[Results]) -> Section | None:
    charts, rows, size = [], [], figures.ARMS_PER_PLOT + 1
    for results in conditions:
        first_arms = {tuned: arm for arm, tuned in reversed(results.rate_trials.items())}
        of_networks = {arm: tuned for arm, tuned in results.rate_trials.items() if first_arms[tuned] == arm}
        for tunings in (list(of_networks.items()), list(results.tunings.items())):
            charts += [
                figures.tuning_curves(results, dict(tunings[at : at + size])) for at in range(0, len(tunings), size)
            ]
        for arm, tuned in (*results.rate_trials.items(), *results.tunings.items()):
            tried = (
                f"{value:g} (diverged)" if math.isnan(score) else f"{value:g}" for value, score in tuned.curve.items()
            )
            chosen = wording.MISSING if tuned.problem else f"{tuned.value(tuned.best):g}"
            rows.append(
                (blocks.stacked(results.name(arm), str(results.condition)), tuned.name, chosen, ", ".join(tried))
            )
    if not rows:
        return None
    text = "Each point is one run, scored on the validation pictures with a seed that the verdict does not use."
    text += " The ring marks the best."
    if any(results.rate_trials for results in conditions):
        text += (
            f" A default rate is tried once for each network, with L1 and for at most {LONGEST_TRIAL:,} steps, and is "
            "lowered for a longer run."
        )
    table = blocks.table(("Arm", "Setting", "Best", "Tried"), rows, numeric=False)
    return section("Tuning", plots(charts, "plots" if len(charts) > 1 else "single"), table, blocks.caption(text))


def _shown(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _objective_label(trials: Trials) -> str:
    protocol, name = trials.search.objective
    return f"Validation {wording.metric_heading(METRICS[name], protocol)}"


def trial_curves(trials: Trials) -> Section:
    search, metric = trials.search, METRICS[trials.search.objective[1]]

    def ending(name: str, step: int, diverged: bool) -> str:
        if diverged:
            return "diverged"
        if name == trials.winner:
            return "winner"
        return "stopped" if step < search.settings.steps else ""

    rows = [
        [row.trial, ending(row.trial, row.step, row.diverged), row.step, wording.number(row.objective, metric)]
        + [_shown(trials.values[row.trial][name]) for name in search.space]
        for row in trials.standings.itertuples()
    ]
    label = _objective_label(trials)
    return section(
        "Trials",
        plots([figures.trial_curves(trials.reports, trials.winner, label)], "single"),
        blocks.table(["Trial", "", "Steps", label, *search.space], rows),
        blocks.caption("One seed each, so the winner's lead is partly luck. Its settings are in winner.yaml."),
    )


def setting_effects(trials: Trials) -> Section:
    # Later scores exist only for the trials that did well, so they cannot be compared across all.
    first_step = trials.reports.step[trials.reports.step > 0].min()
    objective = trials.reports[trials.reports.step == first_step].set_index("trial").objective
    values = pd.DataFrame(trials.values).T.infer_objects().loc[objective.index]
    charts = []
    for name, allowed in trials.search.space.items():
        kind = next(iter(allowed)) if isinstance(allowed, dict) else "choice"
        charts.append(figures.setting_effect(values[name], objective, name, kind, _objective_label(trials)))
    text = f"The objective at step {first_step:,}, before any trial was stopped. All settings vary at once."
    return section("Effect of each setting", plots(charts, "panels"), blocks.caption(text))
