"""A checkpoint of a class that the user has registered."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations, islice
from typing import Any

from torch import nn

from srcaps_lib.errors import StorageError, choose
from srcaps_lib.models import MODELS, SCALES, SIZES, build_model, model_options
from srcaps_lib.upscale.probe_picture import probe_in_words, probe_psnr
from srcaps_lib.workbook.networks.building import Weights, shapes_of
from srcaps_lib.workbook.networks.description import Architecture, note_down
from srcaps_lib.workbook.networks.probing import PROBE_SIDE, is_same_output, pictures
from srcaps_lib.workbook.own_code.faults import explained
from srcaps_lib.workbook.settings.keywords import added_models, set_for, stored_keywords

_MOST_SWITCHINGS = 32


def as_registered_model(weights: Weights, model: str | None, given: dict[str, Any]) -> nn.Module | None:
    """None if no registered class has such layers. `model` names one, and `given` may set its options."""
    names = [name for _, name in added_models()]
    if model:
        names = [name for name in names if name == choose("model", model, MODELS)]
    fitting = {name: network for name in names if (network := _opened_as(name, weights, given)) is not None}
    if not fitting:
        return None
    first, *others = fitting.values()
    image = pictures(PROBE_SIDE)
    if not all(is_same_output(other(image.clone()), first(image.clone())) for other in others):
        raise StorageError(
            f"It fits the models {' and '.join(fitting)}, which compute different things. Set model to one."
        )
    return first


def _built(name: str, scale: int, options: dict[str, Any]) -> nn.Module | None:
    with suppress(Exception):  # A class may refuse a scale or a combination of options, in any way.
        return build_model(name, scale, **options)
    return None


def _shared_share(name: str, weights: Weights, given: dict[str, Any]) -> float:
    """How much of the file has the names of this model's layers."""
    for scale in reversed(SCALES):
        network = _built(name, scale, set_for("model", name, given))
        if network is not None:
            return len(network.state_dict().keys() & weights.keys()) / max(len(weights), 1)
    return 0.0


def _likely_options(name: str, given: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Sizes and options: as set, and then with one switch turned, with two, and so on."""
    chosen = set_for("model", name, given)
    sizes = {str(model_options(name, size)): size for size in (*SIZES, "")}.values()
    for size in sorted(sizes):
        usual = model_options(name, size) | chosen
        switches = [key for key, value in usual.items() if isinstance(value, bool)]
        turnings = (turned for count in range(len(switches) + 1) for turned in combinations(switches, count))
        for turned in islice(turnings, _MOST_SWITCHINGS):
            yield size, chosen | {key: not usual[key] for key in turned}


def _opened_as(name: str, weights: Weights, given: dict[str, Any]) -> nn.Module | None:
    if not _shared_share(name, weights, given):
        return None
    # Several files may differ in their sizes, so whole numbers that do not fit this one were meant for another.
    other_options = {key: value for key, value in given.items() if type(value) is not int}
    candidates = list(_likely_options(name, given))
    if other_options != given:
        candidates += _likely_options(name, other_options)
    for size, options in candidates:
        for scale in reversed(SCALES):
            network = _built(name, scale, model_options(name, size) | options)
            if network is not None and shapes_of(network.state_dict()) == shapes_of(weights):
                network.load_state_dict(weights)
                _describe(network.eval(), name, scale, stored_keywords("model", name, size, options))
                return network
    return None


def _describe(network: nn.Module, name: str, scale: int, options: dict[str, Any]) -> None:
    with explained(f"The model {name} cannot enlarge a picture"):
        trial = probe_in_words(probe_psnr(network, scale), scale)
    listed = "".join(f", {key}={value}" for key, value in options.items() if isinstance(value, int | float))
    note = f"Read as the model {name} at x{scale}{listed}, which scores {trial}."
    note += " A file does not record options that have no weights, so set any that were different."
    note_down(network, scale=scale, architecture=Architecture(name, options), notes=(note,))


def near_miss(weights: Weights, given: dict[str, Any]) -> str | None:
    """Advice for a file that nothing opens, but whose layers are mostly named as a registered class's are."""
    for _, name in added_models():
        if _shared_share(name, weights, given) > 0.5 and _opened_as(name, weights, given) is None:
            return (
                f"It has the layers of the model {name}, but other sizes. Set the options that it was trained with, "
                f"of: {', '.join(model_options(name))}."
            )
    return None
