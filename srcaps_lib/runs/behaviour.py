"""Whether code has changed, found by asking what it does with fixed inputs. That sees edits wherever they are made."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from srcaps_lib.base.files import digest, read_json
from srcaps_lib.base.randomness import seeded
from srcaps_lib.images import downscale
from srcaps_lib.losses import WeightedSum, build_loss, loss_terms
from srcaps_lib.metrics import METRICS, MetricKey, score
from srcaps_lib.models import build_model, model_options, variant_names
from srcaps_lib.models.community import COMMUNITY
from srcaps_lib.models.network import Network, supervised_outputs
from srcaps_lib.models.probing import noise, pictures, shaken, weights_restored
from srcaps_lib.runs.fingerprints import fingerprint
from srcaps_lib.runs.recipe import WEIGHTS_DRAWN_IN_TURN, Recipe

Behaviour = dict[str, list[float] | str]  # Readings by name. Texts must be equal, and numbers close.

# Machines round differently, and one ReLU or sign that tips the other way moves a gradient far more than a value.
_VALUE_TOLERANCE, _GRADIENT_TOLERANCE = 3e-5, 0.1
_ERROR_SIZES = (0.002, 0.03, 0.5)  # So that a threshold or an epsilon of any size shows.
_PROJECTIONS = 6
_SMALL_SIDE = 12


def agree(first: Behaviour, second: Behaviour) -> bool:
    def close(name: str) -> bool:
        ours, theirs = first[name], second[name]
        if isinstance(ours, str) or isinstance(theirs, str) or len(ours) != len(theirs):
            return ours == theirs
        tolerance = _GRADIENT_TOLERANCE if "gradient" in name else _VALUE_TOLERANCE
        return bool(np.linalg.norm(np.subtract(ours, theirs)) <= tolerance * np.linalg.norm(theirs) + 1e-9)

    return first.keys() == second.keys() and all(map(close, first))


@contextmanager
def _repeatable() -> Iterator[None]:
    with seeded(), torch.enable_grad():
        yield


def _summary(values: Tensor) -> list[float]:
    """A few numbers that nearly any change to `values` moves."""
    flat = values.detach().double().flatten().nan_to_num(7, 8, 9)
    if len(flat) == 1:
        return flat.tolist()
    return (noise(2, _PROJECTIONS, len(flat)).double() @ flat).tolist()


def _gradient(total: Tensor, source: Tensor) -> list[float]:
    found = torch.autograd.grad(total, source, allow_unused=True)[0] if total.requires_grad else None
    return [] if found is None else _summary(found)


def _of_loss(loss: WeightedSum, patch_size: int, scale: int) -> Behaviour:
    hr = pictures(patch_size)
    lr = downscale(hr, scale)
    outputs = [(hr + size * noise(3, *hr.shape)).requires_grad_() for size in _ERROR_SIZES]
    readings: dict[str, list[float]] = {}
    for sr in outputs:
        terms = loss.terms(sr, hr, lr, progress=0.5)
        for name, term in terms.items():
            readings.setdefault(f"loss {name}", []).extend(_summary(term))
    readings["loss gradient"] = _gradient(torch.stack(list(terms.values())).sum(), sr)
    with weights_restored(loss):
        for index, learned in enumerate(loss.parameters()):
            if learned.requires_grad:  # Far from their start, as they will be.
                learned.data.add_(noise(index, *learned.shape) - 1)
        readings["loss when it has learned"] = _summary(loss(sr, hr, lr, progress=0.5))
    return dict(readings)


def of_loss(recipe: Recipe) -> Behaviour:
    """With the augmentation, which also decides what the network is pulled toward."""
    budget = recipe.budget
    with _repeatable():
        found = _of_loss(recipe.build_loss(), budget.patch_size, budget.scale)
        if augmentation := recipe.build_augmentation():
            hr = pictures(budget.patch_size)
            changed = augmentation(downscale(hr, budget.scale), hr, progress=0.5)
            found["augmentation"] = [*_summary(changed[0]), *_summary(changed[1])]
    return found


def _of_network(model: nn.Module, side: int) -> Behaviour:
    """The caller builds `model` under `_repeatable`, so that the way it starts counts too."""
    image = pictures(side).requires_grad_()
    found: Behaviour = {"network at its start": _summary(model(image.clone()))}
    with shaken(model):
        outputs = supervised_outputs(model, image.clone())
        total = torch.stack([weight * output for weight, output in outputs]).sum(0)
        found["network"] = _summary(total)
        found["network gradient"] = _gradient((total * noise(4, *total.shape)).sum(), image)
    return found


def of_network(recipe: Recipe) -> Behaviour:
    if recipe.model == COMMUNITY:
        return {}  # An installed package's code, whose weights are in the recipe.
    budget = recipe.budget
    with _repeatable():
        model = recipe.build()
        is_read_as_ours = not recipe.has_own_network or budget.training_version == WEIGHTS_DRAWN_IN_TURN
        if isinstance(model, Network) and is_read_as_ours:
            return _of_network(model, _SMALL_SIDE)
        return _of_network(model, budget.patch_size // budget.scale)  # The user's code may need its real size.


def of_recipe(recipe: Recipe) -> Behaviour:
    return of_network(recipe) | of_loss(recipe)


def of_metric(key: MetricKey) -> Behaviour:
    protocol, name = key
    pieces = fingerprint(METRICS[name].function).pieces
    found: Behaviour = {"source": digest(pieces) if pieces else ""}
    hr = pictures(max(64, METRICS[name].least_side + 8))[0]
    with _repeatable():
        for size in (0.03, 0.3):
            value = score(hr + size * noise(3, *hr.shape), hr, 4, protocol, [name])[name]
            found[f"at {size}"] = _summary(torch.tensor(value))
    return found


@cache
def format_1() -> dict[str, Behaviour]:
    """Runs and scores of format 1 hold no readings. These are those of the code that made them."""
    return read_json(Path(__file__).with_name("format-1.json"))


def of_entry(kind: str, name: str) -> Behaviour:
    """One registered loss, model or variant, by itself."""
    with _repeatable():
        if kind == "loss":
            return _of_loss(build_loss(name, 48), 48, 4)
        model, variant = (name, "none") if kind == "model" else ("srcaps", name)
        network = build_model(model, 4, variant, "interpolating", **model_options(model, "tiny"))
        return _of_network(network, _SMALL_SIDE)


def is_as_in_format_1(recipe: Recipe) -> bool:
    used = [("model", recipe.model), *(("variant", name) for name in variant_names(recipe.variant))]
    used += [("loss", name) for name in loss_terms(recipe.loss)]
    known = format_1()
    return all(
        f"{kind} {name}" in known and agree(of_entry(kind, name), known[f"{kind} {name}"]) for kind, name in used
    )
