"""What a search tried."""

import pandas as pd

from srcaps_lib.experiments.search import Trials
from srcaps_lib.report import figures, wording
from srcaps_lib.report.html import Section, blocks, plots, section


def _shown(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def trial_curves(trials: Trials) -> Section:
    search, metric = trials.search, trials.search.objective[1]

    def ending(name: str, step: int, diverged: bool) -> str:
        if diverged:
            return "diverged"
        return "winner" if name == trials.winner else "stopped" * (step < search.settings.steps)

    rows = [
        [row.trial, ending(row.trial, row.step, row.diverged), row.step, wording.number(row.objective, metric)]
        + [_shown(trials.values[row.trial][name]) for name in search.space]
        for row in trials.standings.itertuples()
    ]
    label = f"Validation {wording.metric_heading(metric)}"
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
    charts = [
        figures.setting_effect(values[name], objective, name, next(iter(kind)) if isinstance(kind, dict) else "choice")
        for name, kind in trials.search.space.items()
    ]
    text = f"The objective at step {first_step:,}, before any trial was stopped. All settings vary at once."
    return section("Effect of each setting", plots(charts, "panels"), blocks.caption(text))
