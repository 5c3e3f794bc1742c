"""What each study compared, in outputs/studies/. The analysis repeats those comparisons, and studies count looks."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from srcaps_lib.base import files
from srcaps_lib.experiments.results import Results


class Comparison(BaseModel):
    arm: str  # The names of two recipes' folders.
    control: str
    is_inconclusive: bool


class Entry(BaseModel):
    """One study under one condition."""

    comparisons: list[Comparison]
    seeds: int
    look: int
    measure: str  # The test pictures and the metric.
    test_degradation: str
    tuned: str | None


def entry_of(results: Results, seeds: int) -> Entry:
    folders = {arm: job.recipe_folder.name for arm, job in results.jobs.items()}
    comparisons = [
        Comparison(
            arm=folders[row.arm],
            control=folders[row.control],
            is_inconclusive=row.verdict == "inconclusive" and row.pairs > 1,
        )
        for row in results.effects.itertuples()
        if row.control in folders
    ]
    return Entry(
        comparisons=comparisons,
        seeds=seeds,
        look=results.look,
        measure=_measure(results),
        test_degradation=results.tests[0].degradation,
        tuned=next(iter(results.tuned_settings), None),
    )


def _measure(results: Results) -> str:
    return "/".join([results.tests[0].fingerprint, *results.primary[1:]])


def record(outputs: Path, entry: Entry) -> None:
    content = entry.model_dump()
    files.write_json(outputs / "studies" / f"{files.digest(content)}.json", content)


def read_journal(outputs: Path) -> list[Entry]:
    entries = []
    for path in sorted(outputs.glob("studies/*.json")):
        with suppress(ValidationError):  # Repeating its study writes it again.
            entries.append(Entry.model_validate_json(path.read_bytes()))
    return entries


def which_look(outputs: Path, results: Results, seeds: int) -> int:
    """Counted from 1. Adding seeds until a verdict comes would find one where there is none."""
    folders = {arm: job.recipe_folder.name for arm, job in results.jobs.items()}
    pairs = [(folders[arm], folders.get(control)) for arm, control in results.controls.items()]
    earlier_counts = set()
    for entry in read_journal(outputs):
        was_open = any(each.is_inconclusive and (each.arm, each.control) in pairs for each in entry.comparisons)
        if was_open and entry.measure == _measure(results) and entry.seeds < seeds:
            earlier_counts.add(entry.seeds)
    return 1 + len(earlier_counts)
