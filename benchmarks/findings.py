"""`python -m benchmarks.findings` runs the studies of docs/findings.md, and writes their table and forest plot."""

import pandas as pd

from srcaps_lib.base import files, workbook
from srcaps_lib.config import load_settings, read_params
from srcaps_lib.experiments.designs import plan_ablation, plan_baselines, run_study
from srcaps_lib.report import figures, wording

KEPT_METRICS = ("psnr", "ssim", "three_psnr", "three_ssim", "psnr_diagonal", "diagonal_gap")

if __name__ == "__main__":
    budget = read_params(workbook.resolve("params/findings.yaml"))
    studies = {
        path.stem: run_study(plan_ablation(load_settings(**read_params(path) | budget)))
        for path in sorted(workbook.resolve("params/studies").glob("*.yaml"))
    }
    everything = studies.pop("everything")
    # The plot has all arms, but each keeps the verdict of its own study.
    verdicts = pd.concat(results.effects for results in studies.values()).set_index("arm").verdict
    everything.summary.loc[everything.effects.index, "verdict"] = everything.effects.arm.map(verdicts)
    folder = workbook.resolve("docs/findings")
    folder.mkdir(parents=True, exist_ok=True)
    figures.forest(everything, everything.primary, wording.measure_name(everything.primary)).savefig(
        folder / "forest.png", dpi=130
    )

    studies["baselines"] = run_study(plan_baselines(load_settings(**budget)))
    summary = pd.concat({name: results.summary for name, results in studies.items()}, names=["study"]).reset_index(0)
    files.write_csv(folder / "summary.csv", summary[summary.metric.isin(KEPT_METRICS)].round(5))
