"""A search space: for each setting, a list of choices or a range."""

import math
from typing import Any

from srcaps_lib.base import workbook
from srcaps_lib.base.errors import SettingsError, choose
from srcaps_lib.config import Settings, load_settings
from srcaps_lib.config.parts import MODEL_OPTIONS
from srcaps_lib.config.values import read_params
from srcaps_lib.models import model_options
from srcaps_lib.runs.recipe import DEFAULT_MODEL

SEARCHABLE = (*MODEL_OPTIONS, "learning_rate", "loss_learning_rate", "loss", "variant", "optimizer", "schedule")
RANGES = ("uniform", "log_uniform")
_FILES_BY_SIZE = {"tiny": "smoke", "small": "quick", "paper": "paper"}


def read_space(settings: Settings) -> dict[str, Any]:
    """`settings.space`, or the one in params/search/ for this size, with every choice and bound checked."""
    space = settings.space
    if space is None:
        name = f"params/search/{_FILES_BY_SIZE[settings.size]}.yaml"
        path = workbook.resolve(name) if workbook.resolve(name).exists() else workbook.TEMPLATE / name
        # What the user has set stays as it is, and not every model has every option.
        preset, options = load_settings(preset=settings.preset), model_options((*settings.model, DEFAULT_MODEL)[0])
        space = {
            name: values
            for name, values in (settings.changed(space=read_params(path).get("space")).space or {}).items()
            if getattr(settings, name, None) == getattr(preset, name, None)
            and ((name in options and not settings.fine_tunes) or name not in MODEL_OPTIONS)
        }
    if not space:
        raise SettingsError("The search space is empty. See params/search/quick.yaml for its form.")
    checked = {choose("searchable setting", name, SEARCHABLE): values for name, values in space.items()}
    for name, values in checked.items():
        for value in extremes(name, values):
            settings.changed(**{name: value})
    return checked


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
