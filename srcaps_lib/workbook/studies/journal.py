"""What each study compared, in outputs/studies/, so that the analysis can repeat those comparisons."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from srcaps_lib.workbook import storage
from srcaps_lib.workbook.studies.results import Results


class Comparison(BaseModel):
    arm: str  # The names of two recipes' folders.
    control: str


class StudyRecord(BaseModel):
    """One study under one condition."""

    comparisons: list[Comparison]
    seeds: int
    look: int
    test_degradation: str
    tuned: str | None


def record(outputs: Path, results: Results, seeds: int) -> None:
    folders = {arm: job.run.folder.parent.name for arm, job in results.jobs.items()}
    pairs = [(arm, control) for arm, control in results.controls.items() if control in folders]
    content = StudyRecord(
        comparisons=[Comparison(arm=folders[arm], control=folders[control]) for arm, control in pairs],
        seeds=seeds,
        look=results.look,
        test_degradation=results.tests[0].degradation,
        tuned=next(iter(results.tuned_settings), None),
    ).model_dump()
    storage.write_json(outputs / "studies" / f"{storage.digest(content)}.json", content)


def read_journal(outputs: Path) -> list[StudyRecord]:
    records = []
    for path in sorted(outputs.glob("studies/*.json")):
        with suppress(OSError, ValidationError):  # Repeating its study writes it again.
            records.append(StudyRecord.model_validate_json(path.read_bytes()))
    return records
