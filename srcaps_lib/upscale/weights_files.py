"""Weights that are not a run's. A checkpoint is a bag of named tensors, with a network somewhere in it."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from srcaps_lib.errors import StorageError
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
_AVERAGE = re.compile(r"(ema|swa)(?![a-z])|averag|avg|shadow", re.IGNORECASE)
_LEAST_SHARE = 0.002  # Of a file's values. A critic and two optimisers may be far larger than the network.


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
    least = _LEAST_SHARE * _count(weights)
    return {start: parts[start] for start in sorted(parts, key=len) if _count(parts[start]) > least}


def _count(weights: Weights) -> int:
    return sum(value.numel() for value in weights.values())


def _network_among(tensors: Weights, model: str | None, options: dict[str, Any]) -> nn.Module | None:
    """The outermost part that is a network. Of several, it is the one whose name says that it is an average."""
    parts, found = _parts(tensors), dict[str, nn.Module]()
    # The user's class comes first, since it may give a known network's layers another `forward`.
    for opened_as in (OwnClasses(model, options).open, as_edsr_or_rcan, as_community_network):
        for start, weights in parts.items():
            if not start.startswith(tuple(found)) and (network := opened_as(weights)) is not None:
                found[start] = network
        if found:
            break
    else:
        return None

    marks = {start: len(_AVERAGE.findall(start)) for start in found}
    chosen, *rivals = [start for start in found if marks[start] == max(marks.values())]
    if others := [start for start in rivals if not _are_equal(parts[start], parts[chosen])]:
        names = " and ".join(start.rstrip(".") for start in (chosen, *others))
        raise StorageError(f"It holds several networks: {names}. Save the state_dict() of the one that you mean.")
    if _count(parts[chosen]) < _count(tensors) and chosen:
        note = f"The network is its part {chosen.rstrip('.')}, and the rest is not used."
        note_down(found[chosen], notes=(" ".join([*describe(found[chosen]).notes, note]),))
    return found[chosen]


def _are_equal(first: Weights, second: Weights) -> bool:
    return first.keys() == second.keys() and all(value.equal(second[name]) for name, value in first.items())


def _why_unknown(tensors: Weights, left_out: list[str], options: dict[str, Any]) -> str:
    if left_out and not tensors:
        return (
            f"It holds objects ({some(list(dict.fromkeys(left_out)), 3)}) in place of plain weights, and opening those "
            "could run any code. If you trust the file, load it where its own code is installed, with "
            "torch.load(file, weights_only=False). Then save the network's state_dict() alone, with torch.save."
        )
    return OwnClasses(None, options).near_miss(_parts(tensors).values()) or str(community.unknown_architecture())
