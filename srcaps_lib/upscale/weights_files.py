"""Weights that are not a run's. A checkpoint is a bag of named tensors, with a network somewhere in it."""

import re
from collections import defaultdict
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from srcaps_lib.errors import StorageError
from srcaps_lib.models.layers import COLOURS
from srcaps_lib.upscale.averages import loose_average, marks_of_average
from srcaps_lib.upscale.published import as_community_network, as_edsr_or_rcan
from srcaps_lib.upscale.registered import OwnClasses
from srcaps_lib.upscale.torch_files import read_tensors
from srcaps_lib.workbook.data.names import some
from srcaps_lib.workbook.networks import community
from srcaps_lib.workbook.networks.building import Weights
from srcaps_lib.workbook.networks.description import describe, note_down
from srcaps_lib.workbook.networks.starting_weights import seeded

_COMPILED = "_orig_mod."  # torch.compile puts this wherever a part was compiled.
_COUNTERS = ("total_ops", "total_params")  # The profiler thop leaves these in every module.
_OF_AN_OPTIMIZER = re.compile(r"(^|\.)state\.\d+\.")

Opener = Callable[[Weights], nn.Module | None]


def load_weights_file(path: Path, model: str | None, options: dict[str, Any]) -> nn.Module:
    try:
        tensors, left_out = read_weights_file(path)
        with seeded(), torch.no_grad():
            network = _network_among(tensors, model, options)
        if network is None:
            raise StorageError(_why_unknown(tensors, left_out, options))
    except StorageError as error:
        raise StorageError(f"{path} cannot be used. {error}") from error
    note_down(network, notes=tuple(f"{path.name}: {note}" for note in describe(network).notes))
    return network.eval()


def read_weights_file(path: Path) -> tuple[Weights, list[str]]:
    """Its tensors, and the classes that it asked for in vain. The content decides, whatever the name's ending."""
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
            file.seek(0)
            tensors, left_out = (safetensors.torch.load(file.read()), []) if is_safetensors else read_tensors(file)
    except StorageError:
        raise
    except Exception as error:  # A damaged pickle can raise anything.
        raise StorageError("It is damaged, or is not a file of PyTorch or safetensors weights.") from error
    kept = {name.replace(_COMPILED, ""): value for name, value in tensors.items() if not name.endswith(_COUNTERS)}
    return kept, left_out


def _parts(weights: Weights) -> dict[str, Weights]:
    """The whole, and what lies under each beginning of its names, such as "state_dict.generator.". Shortest first."""
    parts: dict[str, Weights] = defaultdict(dict)
    for name, value in weights.items():
        for end in (0, *(dot.end() for dot in re.finditer(r"\.", name))):
            parts[name[:end]][name[end:]] = value
    return {start: parts[start] for start in sorted(parts, key=len) if len(parts[start]) > 1}


def _network_among(tensors: Weights, model: str | None, options: dict[str, Any]) -> nn.Module | None:
    """The outermost part that is a network. Of several, it is the one whose name says that it is an average."""
    by_marks: dict[int, dict[str, Weights]] = defaultdict(dict)
    for start, weights in _parts(tensors).items():
        by_marks[marks_of_average(start)][start] = weights
    # The user's class comes first, since it may give a known network's layers another `forward`.
    rounds: tuple[list[Opener], ...] = [OwnClasses(model, options).open], [as_edsr_or_rcan, as_community_network]
    for openers, marks in product(rounds, sorted(by_marks, reverse=True)):
        parts, found = by_marks[marks], dict[str, tuple[nn.Module, Opener]]()
        for opened, (start, weights) in product(openers, parts.items()):
            overlaps = any(start.startswith(each) or each.startswith(start) for each in found)
            is_news = not (overlaps or any(_are_equal(weights, parts[each]) for each in found))
            if is_news and (network := opened(weights)) is not None:
                found[start] = network, opened
        if len(found) > 1:
            names = " and ".join(start.rstrip(".") for start in found)
            raise StorageError(f"It holds several networks: {names}. Save the state_dict() of the one that you mean.")
        for start, (network, opened) in found.items():
            _check_is_no_backbone(start, tensors)
            used, weights = loose_average(start, _parts(tensors)) or (start, parts[start])
            _check_has_no_nan(weights)
            if (chosen := network if used == start else opened(weights)) is not None:
                _note_what_is_left(chosen, used, tensors)
            return chosen
    return None


def _check_has_no_nan(weights: Weights) -> None:
    if spoilt := [name for name, value in weights.items() if value.isnan().any()]:
        raise StorageError(f"It has NaN in {some(spoilt, 3)}, as after a training that diverged. Use an earlier one.")


def _check_is_no_backbone(start: str, tensors: Weights) -> None:
    """A layer beside it that gives a picture may be the end of a larger network, unless it is a copy of its own."""
    own = tuple(name.removeprefix(start).replace(".", "") for name in tensors if name.startswith(start))
    for name, value in tensors.items():
        gives_a_picture = name.endswith("weight") and value.ndim == 4 and len(value) == COLOURS < value[0].numel()
        if gives_a_picture and not name.replace(".", "").endswith(own):
            raise StorageError(
                f"Its part {start.rstrip('.')} is a network, but {name} gives a picture too, so that may be only a "
                "part of yours. Register your class, or save the state_dict() of that part alone."
            )


def _note_what_is_left(network: nn.Module, start: str, tensors: Weights) -> None:
    """Each by its name up to where that leaves `start`."""
    own = start.split(".")
    left = (name.split(".") for name in tensors if not name.startswith(start))
    depths = ((keys, sum(keys[:end] == own[:end] for end in range(len(own)))) for keys in left)
    if parts := list(dict.fromkeys(".".join(keys[:depth]) for keys, depth in depths)):
        note = f"The network is its part {start.rstrip('.')}. These are not used: {some(parts)}."
        note_down(network, notes=(" ".join([*describe(network).notes, note]),))


def _are_equal(first: Weights, second: Weights) -> bool:
    return first.keys() == second.keys() and all(value.equal(second[name]) for name, value in first.items())


def _why_unknown(tensors: Weights, left_out: list[str], options: dict[str, Any]) -> str:
    if (left_out and not tensors) or any(name.startswith("torch.nn.modules") for name in left_out):
        return (
            f"It holds objects ({some(list(dict.fromkeys(left_out)), 3)}) in place of plain weights, and opening those "
            "could run any code. If you trust the file, load it where its own code is installed, with "
            "torch.load(file, weights_only=False). Then save the network's state_dict() alone, with torch.save."
        )
    if all(_OF_AN_OPTIMIZER.search(name) or not value.is_floating_point() for name, value in tensors.items()):
        return (
            "It holds no network's weights, at most an optimiser's state. "
            "BasicSR keeps the weights apart from its .state files, as models/net_g_*.pth."
        )
    return OwnClasses(None, options).near_miss(_parts(tensors).values()) or str(community.unknown_architecture())
