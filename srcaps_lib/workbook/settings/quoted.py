"""Published figures as a user types them, from a CSV file or a mapping."""

import csv
import math
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import pandas as pd

from srcaps_lib import files
from srcaps_lib.errors import SettingsError, choose
from srcaps_lib.metrics import METRICS
from srcaps_lib.workbook.settings.reading import as_number, as_structure

COSTS = ("parameters", "multiply_adds")
_BLANKS = ("", "-", "--", "–", "—", "−", "nan", "none", "n/a")
_LEAST_PSNR = 5
Quoted = dict[str, dict[str, Any]]  # {"SMFANet": {"scale": 4, "parameters": "197K", "Set5": {"psnr": 32.25}}}


def read_quoted(value: Any) -> Quoted:
    """Always the mapping, so that a report's command repeats it without the file."""
    if isinstance(value, str | Path) and not str(value).lstrip().startswith("{"):
        value = _from_csv(files.resolve(value))
    value = as_structure(value)
    if not (isinstance(value, dict) and all(isinstance(row, dict) for row in value.values())):
        raise ValueError("it must be a CSV file, or like {SMFANet: {Set5: {psnr: 32.25, ssim: 0.8956}}}")
    return {str(method): _checked_row(str(method), row) for method, row in value.items()}


def _from_csv(path: Path) -> Quoted:
    try:
        table = pd.read_csv(path, sep=None, engine="python", dtype=str, encoding="utf-8-sig", keep_default_na=False)
    except (OSError, ValueError, csv.Error) as error:
        raise SettingsError(f"quoted names {path}, which cannot be read as a CSV file in UTF-8: {error}") from error
    table = table.rename(columns=lambda name: name.strip().lower()).map(lambda text: str(text).strip())
    if not ({"method", "dataset"} <= set(table) and isinstance(table.index, pd.RangeIndex)):
        raise SettingsError(f"{path} needs the columns method and dataset, then such as psnr, and one cell for each.")
    _check_columns(path, list(table))
    lines = table[table.method != ""].to_dict("records")
    rows: Quoted = {}
    for line in lines:
        cells = {name: text for name, text in line.items() if text.lower() not in _BLANKS}
        method, dataset = cells.pop("method", line["method"]), cells.pop("dataset", "")
        scales = {_scale_in(other.get("scale", "")) for other in lines if other["method"] == method}
        if len(scales) == 1:
            row = rows.setdefault(method, {})
        elif "scale" in cells:
            row = rows.setdefault(f"{method} x{_scale_in(cells['scale'])}", {"method": method})
        else:
            raise SettingsError(f"{path} gives {method} a scale in some lines, but not on {dataset}.")
        if dataset in row:
            raise SettingsError(f"{path} has {method} on {dataset} twice. Name those apart, or give each its scale.")
        row |= {name: cells.pop(name) for name in ("scale", *COSTS) if name in cells}
        row[dataset] = cells
    return rows


def _check_columns(path: Path, columns: list[str]) -> None:
    usual = ["method", "dataset", "scale", *COSTS]
    known = usual + [name.lower() for name in METRICS]
    for name in columns:
        if name not in known and not name.startswith("unnamed:"):  # As pandas calls one after a last comma.
            hint = "".join(f" The closest is {closest!r}." for closest in get_close_matches(name, known, n=1))
            raise SettingsError(
                f"{path} has the column {name!r}, so rename or remove that.{hint} "
                f"Columns are {', '.join(usual)}, and metrics such as psnr and ssim."
            )


def _scale_in(value: Any) -> str:
    return "" if str(value).lower() in _BLANKS else str(value).lower().strip("x×")


def _checked_row(method: str, row: dict[Any, Any]) -> dict[str, Any]:
    checked: dict[str, Any] = {}
    for name, value in row.items():
        if name == "scale":
            checked[name] = int(_number(_scale_in(value), method))
        elif name in ("method", *COSTS):  # `method` is the name to print, so that two scales can share one.
            checked[name] = str(value)
        elif isinstance(value, dict):
            scores = {choose("metric in quoted:", str(metric), METRICS): score for metric, score in value.items()}
            checked[str(name)] = {metric: _score(score, metric, method) for metric, score in scores.items()}
        else:
            raise SettingsError(f"In quoted, {method}'s {name} must be like {{psnr: 32.25, ssim: 0.8956}}.")
    return checked


def _score(value: Any, metric: str, method: str) -> float:
    score = _number(value, method)
    if (metric == "psnr" and score < _LEAST_PSNR) or (metric.endswith("ssim") and score > 1):
        raise SettingsError(
            f"In quoted, {method} has a {metric} of {score:g}. A PSNR is like 32.25 and an SSIM like 0.8956, "
            "so see whether the columns are swapped."
        )
    return score


def _number(value: Any, method: str) -> float:
    number = as_number(value)
    if isinstance(number, bool) or not isinstance(number, int | float) or not math.isfinite(number):
        raise SettingsError(f"In quoted, {method} has {value!r} where a number such as 32.25 belongs.")
    return number
