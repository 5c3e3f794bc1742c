"""`python -m benchmarks.findings [study ...]` runs the studies of docs/findings.md, for its tables and figures."""

import sys
from typing import Any

import pandas as pd

from benchmarks import findings_figures
from srcaps_lib import ablate, files
from srcaps_lib.report.published import FILE_NAMES
from srcaps_lib.report.report import Report, full_summary
from srcaps_lib.workbook import storage
from srcaps_lib.workbook.settings.reading import read_params

TABLES = files.resolve("docs/findings")


def studies() -> dict[str, dict[str, Any]]:
    shared = read_params(files.resolve("params/findings.yaml"))
    return {path.stem: shared | read_params(path) for path in sorted(files.resolve("params/findings").glob("*.yaml"))}


def summary_table(study: str, report: Report) -> pd.DataFrame:
    table = pd.concat(
        full_summary(results).assign(
            study=study, steps=results.jobs["control"].recipe.budget.steps, condition=results.condition
        )
        for results in report.groups
    )
    leading = ["study", "steps", "arm", "learning_rate"]
    # Times are left out, since these studies seldom have a machine to themselves.
    return table.drop(columns=["budget", "tuned_value", "milliseconds"]).set_index(leading).reset_index()


def measure(study: str, parameters: dict[str, Any]) -> None:
    report = ablate(**parameters)
    report.raise_for_failures()
    storage.write_csv(TABLES / f"{study}.csv", summary_table(study, report).round(5))
    if study == "paper_size":  # The paper's own figures are for this picture.
        on_barbara = report.scores[report.scores.image.str.startswith(FILE_NAMES["barbara"])].query(
            "dataset == 'Set14'"
        )
        storage.write_csv(TABLES / "barbara.csv", on_barbara.round(5))


def effects_of(*names: str) -> pd.DataFrame:
    summary = pd.concat(pd.read_csv(TABLES / f"{name}.csv") for name in names)
    return summary.query("dataset == 'Set14' and protocol == 'y' and metric == 'psnr' and control.notna()")


def distances(effects: pd.DataFrame) -> pd.DataFrame:
    """Between each budget's effects and those of the longest, over the arms."""
    by_budget = effects.pivot(index="arm", columns="steps", values="difference")
    gaps = by_budget.iloc[:, :-1].sub(by_budget.iloc[:, -1], axis=0).abs()
    return gaps.agg(["mean", "median", "max"]).T


def sum_up() -> None:
    by_budget = effects_of("shorter", "long")
    by_budget = by_budget[by_budget.arm.isin(effects_of("long").arm)]
    findings_figures.effect_against_budget(by_budget).savefig(TABLES / "budget.png")
    findings_figures.effect_against_weight(effects_of("weights")).savefig(TABLES / "weights.png")
    print("Distances from the effects of the longest budget, in dB:", distances(by_budget).round(3), sep="\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or studies():
        measure(name, studies()[name])
    sum_up()
