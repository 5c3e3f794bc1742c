"""Finding runs in an output folder."""

import glob
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from srcaps_lib.errors import StorageError
from srcaps_lib.workbook.data.names import some
from srcaps_lib.workbook.runs.recipe import Recipe
from srcaps_lib.workbook.runs.run import Run
from srcaps_lib.workbook.storage import numbered


def all_runs(outputs: Path) -> list[Run]:
    """The oldest first. A link that leads nowhere is no run."""
    configs = [path for path in sorted(outputs.glob("runs/*/*/config.json")) if path.is_file()]
    return [Run(path.parent) for path in sorted(configs, key=lambda path: path.stat().st_mtime_ns)]


def bicubic_folder(outputs: Path) -> Path:
    """Holds bicubic's scores, in the same form as a run's."""
    return outputs / "bicubic"


def runs_like(outputs: Path, recipe: Recipe, seed: int | str = "*", ignoring: Sequence[str] = ()) -> list[Run]:
    """Those with its settings and data, whatever code made them and whatever their folders are called."""
    found, wanted = [], recipe.key("code", *ignoring)
    for path in sorted((outputs / "runs").glob(f"{glob.escape(recipe.prefix)}-*/seed-{seed}")):
        with suppress(StorageError):
            run = Run(path)
            if path.name == f"seed-{run.config.seed}" and run.config.recipe.key("code", *ignoring) == wanted:
                found.append(run)
    # The most useful first: a finished one, and then the newest.
    return sorted(found, key=lambda run: (run.is_done, (run.folder / "config.json").stat().st_mtime_ns), reverse=True)


def run_for(outputs: Path, recipe: Recipe, seed: int, takes_any_code: bool) -> Run:
    """The stored run of this recipe and seed, or else the place for a new one."""
    stored = runs_like(outputs, recipe, seed)
    own = [run for run in stored if run.config.recipe.code == recipe.code]
    usual = [run for run in own if run.folder.parent.name == recipe.folder_name]
    candidates = [*usual, *own]
    if takes_any_code:
        candidates = sorted([*candidates, *stored], key=lambda run: not run.is_done)
    if candidates:
        return candidates[0]
    places = (Run(outputs / "runs" / name / f"seed-{seed}") for name in numbered(recipe.folder_name))
    return next(run for run in places if run not in stored)  # Other code may have resumed the one in its usual place.


def closest_in_code(runs: list[Run], pieces: dict[str, str]) -> Run:
    """The first of those in which the fewest pieces differ."""
    return min(runs, key=lambda run: len({name for name, _ in run.config.pieces.items() ^ pieces.items()}))


def changes_since(run: Run, pieces: dict[str, str]) -> str:
    """In words, the pieces of code that are not as they were when it was trained."""
    earlier = run.config.pieces
    edited = [name for name in earlier if pieces.get(name, earlier[name]) != earlier[name]]
    changed = edited or [name for name in earlier if name not in pieces] or sorted(pieces.keys() - earlier.keys())
    return some(changed) or "the code that resumed it under reuse any"  # A run records only the pieces that began it.
