"""The one way in for trained networks: shipped models, runs and weights files."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch import nn

from srcaps_lib.errors import SettingsError, StorageError
from srcaps_lib.models.building import SCALES
from srcaps_lib.upscale.weights_files import load_weights_file
from srcaps_lib.workbook import paths
from srcaps_lib.workbook.data.cache import ImageSet, refuse
from srcaps_lib.workbook.data.duplicate_images import shared_pictures
from srcaps_lib.workbook.data.names import some
from srcaps_lib.workbook.networks.description import Description, note_down
from srcaps_lib.workbook.runs import Run
from srcaps_lib.workbook.settings import Settings

Source = str | os.PathLike[str]


def find_run(source: Source) -> Run | None:
    """The run that `source` names by its folder or its weights, or else None."""
    path = paths.method_path(source)
    if path.name == "weights.safetensors" and Run(path.parent) in Run.at(path.parent):
        return Run(path.parent)
    if len(runs := Run.at(path)) > 1:
        raise StorageError(f"{path} holds {len(runs)} seeds. Name one of them, such as {runs[0].folder}.")
    return runs[0] if runs else None


def kept_step(path: Path) -> int | None:
    """If `path` names the weights that a run keeps under `keep_every`, whether or not they are there."""
    kept = re.fullmatch(r"step-(\d+)\.safetensors", path.name)
    return int(kept[1]) if kept and Run(path.parent) in Run.at(path.parent) else None


def _load_kept(run: Run, step: int) -> nn.Module:
    if not run.kept_file(step).exists():
        steps = sorted(filter(None, map(kept_step, run.folder.iterdir())))
        raise StorageError(
            f"{run.folder} has not kept step {step}. It has kept {some(list(map(str, steps))) or 'none'}. "
            "For its final weights, name the folder itself."
        )
    return run.load_kept(step)


def load_model(source: Source | None = None, model: str | None = None, **options: Any) -> nn.Module:
    """A shipped model, a run's folder, or a weights file, whose `notes` say how it was understood.

    `model` and `options` describe the checkpoint of a registered class, where its weights alone do not.
    """
    source = "pretrained" if source is None else source
    path = paths.method_path(source)
    if run := find_run(source):
        network = run.load_model()
    elif step := kept_step(path):
        network = _load_kept(Run(path.parent), step)
    elif path.is_file():
        network = load_weights_file(path, model, options)
    else:
        raise StorageError(
            f"{path} is not a weights file or a run. A run's folder looks like outputs/runs/<name>/seed-0."
        )
    note_down(network, name=paths.short_name(os.fspath(source)))
    return network


def load_as_set(source: Source, settings: Settings) -> nn.Module:
    return load_model(source, settings.given.get("model"), scale=settings.scale, **settings.given_keywords)


def check_is_testable(description: Description, scale: int, tests: Iterable[ImageSet] = ()) -> None:
    """Refuses a network of another scale, and one that was trained on a test picture."""
    name = description.name
    if description.scale not in SCALES:
        raise SettingsError(
            f"{name} enlarges x{description.scale}, and scoring and training are for x2, x3 and x4 only. "
            "It can still enlarge your photos, in upscale.ipynb."
        )
    if description.scale != scale:
        raise SettingsError(f"{name} enlarges x{description.scale}, but scale is {scale}.")
    problems = []
    for images in tests:
        for _, index in shared_pictures(description.train_pictures, images.signatures):
            picture = f"{images.name}/{images.entries[index].name}"
            problems.append(f"{name} was trained on {picture}, so it cannot be tested on it.")
    refuse(problems)
