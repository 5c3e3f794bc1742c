"""Finding runs in an output folder."""

import glob
from contextlib import suppress
from itertools import count
from pathlib import Path

from srcaps_lib.base.errors import StorageError
from srcaps_lib.runs import Run, RunConfig
from srcaps_lib.runs.behaviour import Behaviour
from srcaps_lib.runs.recipe import Recipe


def all_runs(outputs: Path) -> list[Run]:
    return [Run(path.parent) for path in sorted(outputs.glob("runs/*/*/config.json"))]


def bicubic_folder(outputs: Path) -> Path:
    """Holds bicubic's scores, in the same form as a run's."""
    return outputs / "bicubic"


def _first_config(folder: Path) -> RunConfig | None:
    for path in sorted(folder.glob("seed-*/config.json")):
        with suppress(StorageError):
            return Run(path.parent).config
    return None


def recipe_folder(outputs: Path, recipe: Recipe, behaviour: Behaviour) -> Path:
    """Where the seeds of this recipe and code are, whatever the folder is called, or else where they will go."""
    usual = outputs / "runs" / recipe.folder_name
    # Format 1 named some recipes otherwise, and a recipe whose code was edited has several folders.
    for folder in (usual, *sorted(usual.parent.glob(f"{glob.escape(recipe.prefix)}-*"))):
        if (config := _first_config(folder)) and config.is_of(recipe, behaviour):
            return folder
    numbered = (usual.with_name(usual.name + f"-{number}" * (number > 1)) for number in count(1))
    return next(folder for folder in numbered if not _first_config(folder))
