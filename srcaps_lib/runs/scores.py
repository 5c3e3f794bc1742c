"""scores.csv, and beside it what vouches for it: its checksum, and what each metric did when it was computed."""

from pathlib import Path

import pandas as pd

from srcaps_lib.base import files
from srcaps_lib.base.errors import StorageError
from srcaps_lib.metrics import MetricKey
from srcaps_lib.runs.behaviour import Behaviour, agree, format_1

COLUMNS = ["dataset", "fingerprint", "image", "protocol", "metric", "value"]
Metrics = dict[MetricKey, Behaviour]


def no_scores() -> pd.DataFrame:
    return pd.DataFrame(columns=COLUMNS).astype({"value": float})


def _read(folder: Path) -> tuple[pd.DataFrame, dict[str, Behaviour]]:
    path, record = folder / "scores.csv", folder / "scores.json"
    if not path.exists():
        return no_scores(), {}
    try:
        scores = files.read_csv(path, COLUMNS[:-1])[COLUMNS]
        if not record.exists():
            return scores, {name.removeprefix("metric "): found for name, found in format_1().items()}
        vouched = files.read_json(record)
        if vouched["sha256"] != files.checksum(path):
            raise ValueError("another checksum")
        return scores, vouched["metrics"]
    except (ValueError, KeyError, TypeError) as error:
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
    files.write_json(folder / "scores.json", {"sha256": files.checksum(content), "metrics": record})
    files.write_file(folder / "scores.csv", content)


def _names(scores: pd.DataFrame) -> pd.Series:
    return scores.protocol.astype(str) + "/" + scores.metric.astype(str)
