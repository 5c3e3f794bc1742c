"""scores.csv, and beside it what vouches for it: its checksum, and what each metric did when it was computed."""

from pathlib import Path

import pandas as pd

from srcaps_lib.base import files
from srcaps_lib.base.errors import StorageError
from srcaps_lib.metrics import MetricKey
from srcaps_lib.models import NO_VARIANT
from srcaps_lib.models.community import COMMUNITY
from srcaps_lib.runs.behaviour import Behaviour, agree, format_1
from srcaps_lib.runs.run import Run

COLUMNS = ["dataset", "fingerprint", "image", "protocol", "metric", "value"]
Metrics = dict[MetricKey, Behaviour]


def no_scores() -> pd.DataFrame:
    return pd.DataFrame(columns=COLUMNS).astype({"value": float})


def may_be_of_another_network(folder: Path) -> bool:
    """Before format 3, scoring took shortcuts that only our own networks allow, without checking."""
    run, record = Run(folder), folder / "scores.json"
    if not (run.is_started and (folder / "scores.csv").exists()) or run.config.format >= 3:
        return False
    if record.exists() and files.read_json(record).get("is_by_forward"):
        return False
    recipe = run.config.recipe
    entries = [f"variant {name}" for name in recipe.variant.split("+") if name != NO_VARIANT]
    if recipe.model != COMMUNITY:
        entries.append(f"model {recipe.model}")
    return recipe.has_own_network or any(entry not in format_1() for entry in entries)


def sets_scored_on(folder: Path) -> dict[str, str]:
    """Their names by their fingerprints."""
    scores = files.read_csv(folder / "scores.csv", COLUMNS[:-1])
    return dict(zip(scores.fingerprint, scores.dataset, strict=True))


def _read(folder: Path) -> tuple[pd.DataFrame, dict[str, Behaviour]]:
    path, record = folder / "scores.csv", folder / "scores.json"
    try:
        if not path.exists() or may_be_of_another_network(folder):
            return no_scores(), {}
        scores = files.read_csv(path, COLUMNS[:-1])[COLUMNS]
        if not record.exists():
            return scores, {name.removeprefix("metric "): found for name, found in format_1().items()}
        vouched = files.read_json(record)
        if vouched["sha256"] != files.checksum(path):
            raise ValueError("another checksum")
        return scores, vouched["metrics"]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise StorageError(f"{path} is damaged. Repeat the run's command, and its images are scored again.") from error


def read_scores(folder: Path, metrics: Metrics | None = None) -> pd.DataFrame:
    """With `metrics`, only their scores, and only those that the metrics would still give."""
    scores, stored = _read(folder)
    if metrics is None:
        return scores
    current = ["/".join(key) for key, now in metrics.items() if agree(now, stored.get("/".join(key), {}))]
    return scores[_names(scores).isin(current)]


def write_scores(folder: Path, scores: pd.DataFrame, metrics: Metrics) -> None:
    """Replaces the scores of `metrics`, and keeps those of any others."""
    record = {"/".join(key): behaviour for key, behaviour in metrics.items()}
    try:
        earlier, stored = _read(folder)
        others = earlier[~_names(earlier).isin(list(record))]
        scores = pd.concat([others, scores])
        record |= {name: stored[name] for name in _names(others).unique() if name in stored}
    except StorageError:
        pass  # Nothing in a damaged file is worth keeping.
    # The record comes first. A kill between the two then leaves a mismatch, not scores that pass for format 1's.
    content = files.to_csv(scores[COLUMNS])
    files.write_json(
        folder / "scores.json", {"sha256": files.checksum(content), "is_by_forward": True, "metrics": record}
    )
    files.write_file(folder / "scores.csv", content)


def _names(scores: pd.DataFrame) -> pd.Series:
    return scores.protocol.astype(str) + "/" + scores.metric.astype(str)
