"""How often a comparison has been judged. Adding seeds until a verdict comes would find one where there is none."""

from pathlib import Path

from srcaps_lib.base import files
from srcaps_lib.experiments.results import Results


def _folder(results: Results, arm: str) -> Path:
    """It has an empty file for each number of seeds with which the comparison was inconclusive."""
    job, control = results.jobs[arm], results.jobs[results.controls[arm]]
    comparison = job.recipe_folder.name, control.recipe_folder.name, results.tests[0].fingerprint, results.primary[1:]
    return job.settings.outputs / "looks" / files.digest(comparison)


def _compared(results: Results) -> list[str]:
    return [arm for arm, control in results.controls.items() if control in results.jobs]


def which_look(results: Results, seeds: int) -> int:
    """Counted from 1. The same number of seeds again is the same look."""
    earlier = set()
    for arm in _compared(results):
        earlier |= {int(path.stem) for path in _folder(results, arm).glob("[0-9]*.seeds")}
    return 1 + sum(count < seeds for count in earlier)


def record_look(results: Results, seeds: int) -> None:
    for row in results.effects.itertuples():
        if row.arm in _compared(results) and row.verdict == "inconclusive" and row.pairs > 1:
            files.write_file(_folder(results, row.arm) / f"{seeds}.seeds", b"")
