"""scores.csv, and beside it what vouches for it: its checksum, and the version of each metric that was computed."""

from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np
import pandas as pd

from srcaps_lib import files
from srcaps_lib.errors import StorageError
from srcaps_lib.images.resizing import bicubic, downscale
from srcaps_lib.metrics.scoring import METRICS, MetricKey, score
from srcaps_lib.workbook import storage
from srcaps_lib.workbook.networks.probing import noise, pictures
from srcaps_lib.workbook.networks.starting_weights import seeded
from srcaps_lib.workbook.own_code.fingerprints import fingerprint, fresh_copy
from srcaps_lib.workbook.runs import old_formats
from srcaps_lib.workbook.runs.run import FORMAT, Run
from srcaps_lib.workbook.storage import digest

COLUMNS = ["dataset", "fingerprint", "image", "protocol", "metric", "value"]


class MetricVersion(TypedDict):
    sample: list[float]  # Its scores of two fixed pictures.
    code: NotRequired[str]


Metrics = dict[MetricKey, MetricVersion]


def metric_code(key: MetricKey) -> str:
    """With the code that makes its inputs."""
    return digest(fingerprint({"metric": METRICS[key[1]].function, "scoring": (score, downscale, bicubic)}).pieces)


def metric_version(key: MetricKey) -> MetricVersion:
    protocol, name = key
    hr = pictures(max(64, METRICS[name].least_side + 8))[0]
    code = metric_code(key)
    with seeded(), fresh_copy({"metric": METRICS[name].function}):
        sample = [score(hr + size * noise(3, *hr.shape), hr, 4, protocol, [name])[name] for size in (0.03, 0.3)]
    return {"sample": np.nan_to_num(sample, nan=7, posinf=8, neginf=9).tolist(), "code": code}


def _is_same(wanted: MetricVersion, stored: MetricVersion | None) -> bool:
    """Code counts where both name it. Machines round differently, so the samples need only be close."""
    if stored is None or ("code" in wanted and "code" in stored and wanted["code"] != stored["code"]):
        return False
    return np.allclose(wanted["sample"], stored["sample"], rtol=3e-5, atol=1e-5 * max(map(abs, wanted["sample"])))


def no_scores() -> pd.DataFrame:
    return pd.DataFrame(columns=COLUMNS).astype({"value": float})


def sets_scored_on(folder: Path) -> dict[str, str]:
    """Their names by their fingerprints."""
    scores = storage.read_csv(folder / "scores.csv", COLUMNS[:-1])
    return dict(zip(scores.fingerprint, scores.dataset, strict=True))


def _read(folder: Path) -> tuple[pd.DataFrame, dict[str, MetricVersion]]:
    path, record_file, run = folder / "scores.csv", folder / "scores.json", Run(folder)
    if not path.exists():
        return no_scores(), {}
    try:
        scores = storage.read_csv(path, COLUMNS[:-1])[COLUMNS]
        record = storage.read_json(record_file) if record_file.exists() else None
        if record is not None and record["sha256"] != storage.checksum(path):
            raise ValueError("another checksum")
        versions = old_formats.metrics_behind_scores(record, run.config if run.is_started else None)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise StorageError(f"{path} is damaged. Repeat the run's command, and its images are scored again.") from error
    return (scores, versions) if versions else (no_scores(), {})


def read_scores(folder: Path, metrics: Metrics | None = None) -> pd.DataFrame:
    """With `metrics`, only their scores, and only those that the metrics would still give."""
    scores, stored = _read(folder)
    if metrics is None:
        return scores
    current = ["/".join(key) for key, wanted in metrics.items() if _is_same(wanted, stored.get("/".join(key)))]
    return scores[_names(scores).isin(current)]


def write_scores(folder: Path, scores: pd.DataFrame, metrics: Metrics) -> None:
    """Replaces the scores of `metrics`, and keeps those of any others."""
    record = {"/".join(key): version for key, version in metrics.items()}
    try:
        earlier, stored = _read(folder)
        others = earlier[~_names(earlier).isin(list(record))]
        scores = pd.concat([others, scores])
        record |= {name: stored[name] for name in _names(others).unique() if name in stored}
    except StorageError:
        pass  # Nothing in a damaged file is worth keeping.
    # The record comes first. A kill between the two then leaves a mismatch, and not scores without a record.
    content = storage.to_csv(scores[COLUMNS])
    storage.write_json(
        folder / "scores.json", {"sha256": storage.checksum(content), "format": FORMAT, "metrics": record}
    )
    files.write_file(folder / "scores.csv", content)


def _names(scores: pd.DataFrame) -> pd.Series:
    return scores.protocol.astype(str) + "/" + scores.metric.astype(str)
