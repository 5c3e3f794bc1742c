"""A checkpoint of a class that the user has registered."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice, product
from typing import Any

from torch import Tensor, nn

from srcaps_lib.entries import REQUIRED
from srcaps_lib.errors import StorageError, choose
from srcaps_lib.models import MODELS, build_model
from srcaps_lib.models.building import SCALES, SIZES, model_options
from srcaps_lib.upscale.probe_picture import try_pixel_ranges
from srcaps_lib.workbook.data.names import some
from srcaps_lib.workbook.networks.building import Weights, load_what_fits, restored
from srcaps_lib.workbook.networks.description import Architecture, note_down
from srcaps_lib.workbook.networks.layout import Layout
from srcaps_lib.workbook.networks.probing import PROBE_SIDE, check_output, is_same_output, pictures
from srcaps_lib.workbook.own_code.faults import explained, explanation
from srcaps_lib.workbook.settings.keywords import added_models, set_for, stored_keywords

_MOST_SWITCHINGS = 32
_MOSTLY = 0.5
_ODD_SIDE = 37  # No window divides it, so padding shows.


@dataclass(frozen=True)
class _Candidate:
    """One way to build a model."""

    name: str
    scale: int
    size: str
    options: dict[str, Any]

    def built(self) -> nn.Module:
        return build_model(self.name, self.scale, **model_options(self.name, self.size) | self.options)

    @cached_property
    def layout(self) -> Layout | None:
        with suppress(Exception):  # A class may refuse a scale or a combination of options, in any way.
            return Layout.of(self.built())
        return None


@dataclass(frozen=True)
class _Fit:
    """A candidate with a file's weights in it."""

    candidate: _Candidate
    network: nn.Module
    unread: list[str]

    def output(self, side: int) -> Tensor | None:
        """None if it fails, or gives something other than the enlarged pictures."""
        with suppress(Exception):
            output = self.network(pictures(side))
            check_output(output, pictures(side), self.candidate.scale, self.candidate.name)
            return output
        return None

    def agrees_with(self, other: "_Fit") -> bool:
        for side in PROBE_SIDE, _ODD_SIDE:
            ours, theirs = self.output(side), other.output(side)
            if not (ours is theirs if ours is None or theirs is None else is_same_output(ours, theirs)):
                return False
        return True

    def is_mended_by(self, other: "_Fit") -> bool:
        """A subclass that works where this does not. Any other subclass may be a different idea."""
        is_subclass = type(self.network) in type(other.network).__mro__[1:]
        return is_subclass and self.output(_ODD_SIDE) is None and other.output(_ODD_SIDE) is not None


class OwnClasses:
    """The registered models beyond the paper's. `model` names one, and `given` may set its options."""

    def __init__(self, model: str | None, given: dict[str, Any]) -> None:
        names = [name for _, name in added_models() if not model or name == choose("model", model, MODELS)]
        self.candidates = {name: _candidates(name, given) for name in names}

    def open(self, weights: Weights) -> nn.Module | None:
        """None if no class has such layers."""
        alike = [name for name in self.candidates if self._share(name, weights)]
        fits = [fit for name in alike if (fit := _best_fit(self.candidates[name], weights))]
        if not fits:
            return None
        first, *others = fits = [fit for fit in fits if not any(map(fit.is_mended_by, fits))]
        for fit in fits:
            _describe(fit)
        if not all(map(first.agrees_with, others)):
            names = " and ".join(fit.candidate.name for fit in fits)
            raise StorageError(f"It fits the models {names}, which compute different things. Set model to one.")
        return first.network

    def _share(self, name: str, weights: Weights) -> float:
        """How much of `weights` has the names of this model's layers."""
        layout = next((each.layout for each in self.candidates[name] if each.layout), None)
        return len(layout.shapes.keys() & weights.keys()) / len(weights) if layout else 0

    def near_miss(self, parts: Iterable[Weights]) -> str | None:
        """Advice for a file that nothing opens, but whose layers are mostly named as a class's are."""
        for weights, name in product(parts, self.candidates):
            if self._share(name, weights) > _MOSTLY:
                return (
                    f"It has the layers of the model {name}, but other sizes. Set the options that it was trained "
                    f"with, of: {', '.join(model_options(name))}. Or it is for another scale, such as x8: "
                    "a registered class opens only at x2, x3 or x4."
                )
        for name, (first, *_) in self.candidates.items():
            options = model_options(name, first.size) | first.options
            if lacking := [key for key, value in options.items() if value is REQUIRED]:
                return (
                    f"It may be of the model {name}, which has no default for {some(lacking)}. "
                    f"Set that, as in -p {lacking[0]} VALUE."
                )
            if not any(each.layout for each in self.candidates[name]):
                try:
                    first.built()
                except Exception as error:
                    return f"It may be of the model {name}, which cannot be built: {explanation(error)}"
        return None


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


def _candidates(name: str, given: dict[str, Any]) -> list[_Candidate]:
    # Several files may differ in their sizes, so whole numbers that do not fit this one were meant for another.
    other_options = {key: value for key, value in given.items() if type(value) is not int or key == "scale"}
    likely = list(_likely_options(name, given))
    if other_options != given:
        likely += _likely_options(name, other_options)
    scales = sorted(SCALES, key=lambda scale: (scale != given.get("scale"), -scale))  # Some weights fit any.
    return [_Candidate(name, scale, size, options) for (size, options), scale in product(likely, scales)]


def _best_fit(candidates: list[_Candidate], weights: Weights) -> _Fit | None:
    """As the first that fits exactly, or else as the closest."""
    fitting = []
    for each in candidates:
        if each.layout and (unread := each.layout.misfits(weights)) is not None:
            fitting.append((each, unread))
            if not unread:
                break
    if not fitting:
        return None
    best, unread = min(fitting, key=lambda fit: len(fit[1]))
    network = best.built().eval()
    load_what_fits(network, weights)
    return _Fit(best, network, unread)


def _describe(fit: _Fit) -> None:
    network, name, scale = fit.network, fit.candidate.name, fit.candidate.scale
    options = stored_keywords("model", name, fit.candidate.size, fit.candidate.options)
    architecture = Architecture(name, options)
    with explained(f"The model {name} cannot enlarge a picture"):
        reading, about_pixels = try_pixel_ranges(network, scale)
    if reading:
        keywords = {"brightest": float(reading[0]), "subtracts_mean": reading[1]}
        architecture = Architecture(name, options, "pixel_range", {"pixel_range": keywords})
    shown = restored(options, name).items()
    listed = "".join(f", {key}={getattr(value, '__name__', value)}" for key, value in shown)
    note = f"Read as the model {name} at x{scale}{listed}. {about_pixels}"
    note += " A file does not record options that have no weights, so set any that were different."
    if fit.unread:
        note += f" These hold nothing learnt and do not fit, so they were not read: {some(fit.unread, 3)}."
    note_down(network, scale=scale, architecture=architecture, notes=(note,))
