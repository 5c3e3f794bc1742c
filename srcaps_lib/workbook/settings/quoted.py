"""Published figures as a user types them, from a CSV file or a mapping."""

import csv
import math
from pathlib import Path
from typing import Any

import pandas as pd

from srcaps_lib import files
from srcaps_lib.errors import SettingsError, choose
from srcaps_lib.metrics import METRICS
from srcaps_lib.workbook.settings.reading import as_number, as_structure

COSTS = ("parameters", "multiply_adds")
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
    rows: Quoted = {}
    for line in table[table.method != ""].to_dict("records"):
        cells = {name: text for name, text in line.items() if text not in ("", "-", "nan", "None")}
        row, dataset = rows.setdefault(cells.pop("method"), {}), cells.pop("dataset", "")
        if dataset in row or cells.get("scale") != row.get("scale", cells.get("scale")):
            raise SettingsError(f"{path} has {line['method']} on {dataset} twice, or at two scales. Name those apart.")
        row |= {name: cells.pop(name) for name in ("scale", *COSTS) if name in cells}
        row[dataset] = cells
    return rows


def _checked_row(method: str, row: dict[Any, Any]) -> dict[str, Any]:
    checked: dict[str, Any] = {}
    for name, value in row.items():
        if name == "scale":
            checked[name] = int(_number(str(value).lower().strip("x×"), method))
        elif name in COSTS:
            checked[name] = str(value)
        elif isinstance(value, dict):
            scores = {choose("metric in quoted:", str(metric), METRICS): score for metric, score in value.items()}
            checked[str(name)] = {metric: _number(score, method) for metric, score in scores.items()}
        else:
            raise SettingsError(f"In quoted, {method}'s {name} must be like {{psnr: 32.25, ssim: 0.8956}}.")
    return checked


def _number(value: Any, method: str) -> float:
    number = as_number(value)
    if isinstance(number, bool) or not isinstance(number, int | float) or not math.isfinite(number):
        raise SettingsError(f"In quoted, {method} has {value!r} where a number such as 32.25 belongs.")
    return number
