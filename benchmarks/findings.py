"""`python -m benchmarks.findings` runs the studies of docs/findings.md, and writes their table and forest plot."""

import pandas as pd

from srcaps_lib import ablate, baselines
from srcaps_lib.base import files, workbook
from srcaps_lib.config.values import read_params
from srcaps_lib.report import figures, wording

KEPT_METRICS = ("psnr", "ssim", "three_psnr", "three_ssim", "psnr_diagonal", "diagonal_gap")

if __name__ == "__main__":
    budget = read_params(workbook.resolve("params/findings.yaml"))
    studies = {
        path.stem: ablate(**read_params(path) | budget).groups[0]
        for path in sorted(workbook.resolve("params/studies").glob("*.yaml"))
    }
    everything = studies.pop("everything")
    # The plot has all arms, but each keeps the verdict of its own study.
    verdicts = pd.concat(results.effects for results in studies.values()).set_index("arm").verdict
    everything.summary.loc[everything.effects.index, "verdict"] = everything.effects.arm.map(verdicts)
    folder = workbook.resolve("docs/findings")
    folder.mkdir(parents=True, exist_ok=True)
    figures.forest(everything, list(everything.controls), wording.measure_name(everything)).savefig(
        folder / "forest.png", dpi=130
    )

    studies["baselines"] = baselines(**budget).groups[0]
    summary = pd.concat({name: results.summary for name, results in studies.items()}, names=["study"]).reset_index(0)
    files.write_csv(folder / "summary.csv", summary[summary.metric.isin(KEPT_METRICS)].round(5))
