"""What each study said, in outputs/studies/. The analysis quotes that, and does not judge the same scores again."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from srcaps_lib.metrics.scoring import MetricKey
from srcaps_lib.workbook import storage
from srcaps_lib.workbook.studies.results import VERDICT_NUMBERS, Results, VerdictCells


class Comparison(BaseModel):
    """Of an arm with its control, under one condition. Older records have only the two names."""

    arm: str  # The names of two recipes' folders.
    control: str
    differences: list[float] = []  # One for each seed.
    verdict: VerdictCells | None = None

    def is_about(self, differences: list[float]) -> bool:
        """Other seeds, other pictures or another metric give other differences."""
        is_as_long = len(differences) == len(self.differences)
        return is_as_long and np.allclose(differences, self.differences, rtol=1e-4, atol=0, equal_nan=True)


class StudyRecord(BaseModel):
    """One study under one condition."""

    comparisons: list[Comparison]
    look: int
    test_degradation: str
    tuned: str | None
    metric: MetricKey | None = None
    margin: float | None = None
    runs: list[str] = []
    names: dict[str, str] = {}  # Of its arms, in their order, by their recipes' folders.
    abandoned: list[str] = []  # The folders of recipes whose rate it then halved.
    title: str = ""
    answer: str = ""  # In its report's words, which cover all of the study's conditions.


def record(outputs: Path, conditions: list[Results], title: str, answer: str) -> None:
    """A study that is repeated replaces its records."""
    runs = [[run.name for runs in results.runs.values() for run in runs] for results in conditions]
    for place, results in enumerate(conditions):
        entry = StudyRecord(
            comparisons=_comparisons(results),
            look=results.look,
            test_degradation=results.tests[0].degradation,
            tuned=next(iter(results.tuned_settings), None),
            metric=results.primary[1:],
            margin=results.margin,
            runs=runs[place],
            names=_names(results),
            abandoned=sorted({run.folder.parent.name for run in results.abandoned}),
            title=title,
            answer=answer,
        )
        pictures = [each.tests[0].fingerprint for each in conditions]
        question = [runs, pictures, entry.metric, entry.test_degradation, entry.margin, entry.look, entry.tuned]
        storage.write_json(outputs / "studies" / f"{storage.digest(question)}-{place}.json", entry.model_dump())


def _names(results: Results) -> dict[str, str]:
    """An arm without runs, such as bicubic, stands under its own name."""
    names: dict[str, str] = {}
    for arm in results.arms:
        names.setdefault(results.jobs[arm].run.folder.parent.name if arm in results.jobs else arm, results.name(arm))
    return names


def _comparisons(results: Results) -> list[Comparison]:
    folders = {arm: job.run.folder.parent.name for arm, job in results.jobs.items()}
    verdicts = results.primary_rows.set_index("arm")[["verdict", *VERDICT_NUMBERS]]
    return [
        Comparison(
            arm=folders[arm],
            control=folders[control],
            differences=results.differences(arm).tolist(),
            verdict=verdicts.loc[arm].to_dict(),
        )
        for arm, control in results.controls.items()
        if control in folders
    ]


def read_journal(outputs: Path) -> list[StudyRecord]:
    """The oldest first."""
    records = []
    for path in sorted(filter(Path.is_file, outputs.glob("studies/*.json")), key=lambda path: path.stat().st_mtime_ns):
        with suppress(OSError, ValidationError):  # Repeating its study writes it again.
            records.append(StudyRecord.model_validate_json(path.read_bytes()))
    return records


def studies_behind(outputs: Path, groups: list[Results]) -> list[StudyRecord]:
    """One record for each study that has a condition whose runs are all in the groups. The newest first."""
    present = {run.name for results in groups for runs in results.runs.values() for run in runs}
    whole = [entry for entry in read_journal(outputs)[::-1] if entry.runs and present.issuperset(entry.runs)]
    return list({entry.answer: entry for entry in whole}.values())
