"""A checkpoint of a class that the user has registered."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import combinations, islice, product
from typing import Any

from torch import nn

from srcaps_lib.errors import StorageError, choose
from srcaps_lib.models import MODELS, SCALES, SIZES, build_model, model_options
from srcaps_lib.upscale.probe_picture import try_pixel_ranges
from srcaps_lib.workbook.data.names import some
from srcaps_lib.workbook.networks.building import Weights, load_what_fits, shapes_of
from srcaps_lib.workbook.networks.description import Architecture, note_down
from srcaps_lib.workbook.networks.probing import PROBE_SIDE, is_same_output, pictures
from srcaps_lib.workbook.own_code.faults import explained
from srcaps_lib.workbook.settings.keywords import added_models, set_for, stored_keywords

_MOST_SWITCHINGS = 32
_MOSTLY = 0.5


class OwnClasses:
    """The registered models beyond the paper's. `model` names one, and `given` may set its options."""

    def __init__(self, model: str | None, given: dict[str, Any]) -> None:
        self.given = given
        self.layers = {
            name: _names_of_weights(name, given)
            for _, name in added_models()
            if not model or name == choose("model", model, MODELS)
        }

    def open(self, weights: Weights) -> nn.Module | None:
        """None if no class has such layers."""
        opened = {name: _opened_as(name, weights, self.given) for name in self.layers if self._share(name, weights)}
        fitting = {name: network for name, network in opened.items() if network is not None}
        if not fitting:
            return None
        first, *others = fitting.values()
        image = pictures(PROBE_SIDE)
        if not all(is_same_output(other(image.clone()), first(image.clone())) for other in others):
            raise StorageError(
                f"It fits the models {' and '.join(fitting)}, which compute different things. Set model to one."
            )
        return first

    def _share(self, name: str, weights: Weights) -> float:
        """How much of `weights` has the names of this model's layers."""
        return len(self.layers[name] & weights.keys()) / len(weights)

    def near_miss(self, parts: Iterable[Weights]) -> str | None:
        """Advice for a file that nothing opens, but whose layers are mostly named as a class's are."""
        for weights, name in product(parts, self.layers):
            if self._share(name, weights) > _MOSTLY:
                return (
                    f"It has the layers of the model {name}, but other sizes. Set the options that it was trained "
                    f"with, of: {', '.join(model_options(name))}."
                )
        return None


def _built(name: str, scale: int, options: dict[str, Any]) -> nn.Module | None:
    with suppress(Exception):  # A class may refuse a scale or a combination of options, in any way.
        return build_model(name, scale, **options)
    return None


def _names_of_weights(name: str, given: dict[str, Any]) -> set[str]:
    networks = (_built(name, scale, set_for("model", name, given)) for scale in reversed(SCALES))
    return next((set(network.state_dict()) for network in networks if network is not None), set())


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
    # Several files may differ in their sizes, so whole numbers that do not fit this one were meant for another.
    other_options = {key: value for key, value in given.items() if type(value) is not int}
    candidates = list(_likely_options(name, given))
    if other_options != given:
        candidates += _likely_options(name, other_options)
    for (size, options), scale in product(candidates, reversed(SCALES)):
        network = _built(name, scale, model_options(name, size) | options)
        if network is not None and (unread := _what_does_not_fit(network, weights)) is not None:
            load_what_fits(network, weights)
            _describe(network.eval(), name, scale, stored_keywords("model", name, size, options), unread)
            return network
    return None


def _what_does_not_fit(network: nn.Module, weights: Weights) -> list[str] | None:
    """The buffers that differ, such as masks that follow from the picture's size. None if anything learnt does."""
    ours, theirs = shapes_of(network.state_dict()), shapes_of(weights)
    differing = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
    buffers = {
        f"{place}.{name}".lstrip(".")
        for place, part in network.named_modules(remove_duplicate=False)
        for name in part._buffers  # Also those that are None, or are not saved.
        if not name.startswith("running_")  # Batch norm's are learnt.
    }
    return differing if buffers.issuperset(differing) else None


def _describe(network: nn.Module, name: str, scale: int, options: dict[str, Any], unread: list[str]) -> None:
    architecture = Architecture(name, options)
    with explained(f"The model {name} cannot enlarge a picture"):
        reading, about_pixels = try_pixel_ranges(network, scale)
    if reading:
        keywords = {"brightest": float(reading[0]), "subtracts_mean": reading[1]}
        architecture = Architecture(name, options, "pixel_range", {"pixel_range": keywords})
    listed = "".join(f", {key}={value}" for key, value in options.items() if isinstance(value, int | float))
    note = f"Read as the model {name} at x{scale}{listed}. {about_pixels}"
    note += " A file does not record options that have no weights, so set any that were different."
    if unread:
        note += f" These buffers are the class's own, since the file's do not fit: {some(unread, 3)}."
    note_down(network, scale=scale, architecture=architecture, notes=(note,))
