"""A search space: for each setting, a list of choices or a range."""

import math
from typing import Any

from srcaps_lib import files
from srcaps_lib.errors import SettingsError, choose
from srcaps_lib.models.building import model_options
from srcaps_lib.workbook import paths
from srcaps_lib.workbook.settings import Role, Settings, has_role, names_with
from srcaps_lib.workbook.settings.keywords import all_keywords
from srcaps_lib.workbook.settings.presets import from_preset
from srcaps_lib.workbook.settings.reading import parsed, read_params

RANGES = ("uniform", "log_uniform")
_FILES_BY_SIZE = {"tiny": "smoke", "small": "quick", "paper": "paper"}


def read_space(settings: Settings) -> dict[str, Any]:
    """`settings.space`, or the one in params/search/ for this size, with every choice and bound checked."""
    space = _usual_space(settings) if settings.space is None else settings.space
    if not space:
        raise SettingsError("The search space is empty. See params/search/quick.yaml for its form.")
    searchable = dict.fromkeys([*names_with(Role.SEARCHABLE), *all_keywords()])
    checked = {choose("searchable setting", name, searchable): values for name, values in space.items()}
    for name, values in checked.items():
        for value in extremes(name, values):
            settings.changed(**{name: value})
    return checked


def _usual_space(settings: Settings) -> dict[str, Any]:
    file = f"params/search/{_FILES_BY_SIZE[settings.size]}.yaml"
    path = files.resolve(file) if files.resolve(file).exists() else paths.TEMPLATE / file
    space = parsed(read_params(path).get("space") or {})
    preset = from_preset(settings.preset, *names_with(Role.SEARCHABLE))
    options = {} if settings.fine_tunes else model_options(settings.model)
    kept = {}
    for name, values in space.items():
        is_set_by_user = settings.given.get(name) != preset.given.get(name)
        is_lacking = has_role(name, Role.MODEL_OPTION) and name not in options
        if not (is_set_by_user or is_lacking):
            kept[name] = values
    return kept


def extremes(name: str, values: Any) -> list[Any]:
    """Every choice of a list; the two bounds and one value between them of a range."""
    if isinstance(values, list) and values:
        return values
    if isinstance(values, dict) and len(values) == 1:
        ((kind, bounds),) = values.items()
        is_pair = isinstance(bounds, list) and len(bounds) == 2 and all(isinstance(b, int | float) for b in bounds)
        if kind in RANGES and is_pair and bounds[0] < bounds[1]:
            return [*bounds, bounds[0] + (bounds[1] - bounds[0]) / math.pi]
    raise SettingsError(
        f"In the search space, {name} must be a list of choices, or like {{log_uniform: [1e-4, 1e-2]}}."
    )
