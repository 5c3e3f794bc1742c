"""Finding runs in an output folder."""

import glob
from contextlib import suppress
from pathlib import Path

from srcaps_lib.base.errors import StorageError
from srcaps_lib.base.files import numbered
from srcaps_lib.runs.behaviour import Behaviour
from srcaps_lib.runs.recipe import Recipe
from srcaps_lib.runs.run import Run, RunConfig


def all_runs(outputs: Path) -> list[Run]:
    return [Run(path.parent) for path in sorted(outputs.glob("runs/*/*/config.json"))]


def bicubic_folder(outputs: Path) -> Path:
    """Holds bicubic's scores, in the same form as a run's."""
    return outputs / "bicubic"


def first_config(folder: Path) -> RunConfig | None:
    for path in sorted(folder.glob("seed-*/config.json")):
        with suppress(StorageError):
            return Run(path.parent).config
    return None


def _namesakes(outputs: Path, recipe: Recipe) -> list[Path]:
    return sorted((outputs / "runs").glob(f"{glob.escape(recipe.prefix)}-*"))


def recipe_folder(outputs: Path, recipe: Recipe, behaviour: Behaviour) -> Path:
    """Where the seeds of this recipe and code are, whatever the folder is called, or else where they will go."""
    usual = outputs / "runs" / recipe.folder_name
    # Format 1 named some recipes otherwise, and a recipe whose code was edited has several folders.
    for folder in (usual, *_namesakes(outputs, recipe)):
        config = first_config(folder)
        if config and config.is_of(recipe, behaviour):
            return folder
    free = (name for name in numbered(usual.name) if not first_config(usual.with_name(name)))
    return usual.with_name(next(free))


def why_not_reused(outputs: Path, recipe: Recipe, code: dict[str, str]) -> str | None:
    """For a recipe that has no runs, what has changed since the latest run of the same settings."""

    def settings_alone(each: Recipe) -> Recipe:
        return each.with_budget(training_version=0).model_copy(update={"definitions": {}, "keywords": {}})

    for folder in sorted(_namesakes(outputs, recipe), key=lambda folder: folder.stat().st_mtime_ns, reverse=True):
        earlier = first_config(folder)
        if not earlier or settings_alone(earlier.recipe) != settings_alone(recipe):
            continue
        if earlier.recipe.budget.training_version != recipe.budget.training_version:
            return (
                f"{folder.name} was started as another release does it, so it would not be paired with the other arms"
            )
        edited = [piece for piece in code if earlier.code.get(piece) != code[piece]]
        if edited:
            return f"since {folder.name}, this has changed: {', '.join(edited[:5])}"
        if earlier.recipe.keywords == recipe.keywords:
            return f"since {folder.name}, its code has come to compute something else"
    return None
