"""Whether code has changed, found by asking what it does with fixed inputs. That sees edits wherever they are made."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from srcaps_lib.base.files import read_json
from srcaps_lib.images import resize
from srcaps_lib.losses import build_loss, loss_terms
from srcaps_lib.metrics import METRICS, MetricKey, score
from srcaps_lib.models import build_model, model_options, variant_names
from srcaps_lib.models.network import Network, supervised_outputs
from srcaps_lib.runs.recipe import COMMUNITY, DEFAULT_MODEL, Recipe, source_digest

Behaviour = dict[str, list[float] | str]  # Readings by name. Texts must be equal, and numbers close.

# Machines round differently, and one ReLU or sign that tips the other way moves a gradient far more than a value.
_VALUE_TOLERANCE, _GRADIENT_TOLERANCE = 3e-5, 0.1
_ERROR_SIZES = (0.002, 0.03, 0.5)  # So that a threshold or an epsilon of any size shows.
_PROJECTIONS = 6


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
    """Users' code may draw from any of the three global generators."""
    states = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        try:
            random.seed(0), np.random.seed(0), torch.default_generator.manual_seed(0)  # type: ignore[func-returns-value]
            yield
        finally:
            random.setstate(states[0]), np.random.set_state(states[1])  # type: ignore[func-returns-value]


def _noise(seed: int, *shape: int) -> Tensor:
    """In [-1, 1], from the generator whose numbers NumPy promises never to change."""
    return torch.tensor(np.random.RandomState(seed).uniform(-1, 1, shape), dtype=torch.float32)


def _pictures(side: int) -> Tensor:
    """Two, with smooth parts, texture and edges."""
    smooth = resize(_noise(0, 2, 3, 5, 5), side, side)
    return (0.5 + 0.2 * smooth + 0.15 * smooth.sign() + 0.05 * smooth * _noise(1, 2, 3, side, side)).clamp(0, 1)


def _summary(values: Tensor) -> list[float]:
    """A few numbers that nearly any change to `values` moves."""
    flat = values.detach().double().flatten().nan_to_num(7, 8, 9)
    return flat.tolist() if len(flat) == 1 else (_noise(2, _PROJECTIONS, len(flat)).double() @ flat).tolist()


def _gradient(total: Tensor, source: Tensor) -> list[float]:
    found = torch.autograd.grad(total, source, allow_unused=True)[0] if total.requires_grad else None
    return [] if found is None else _summary(found)


@torch.no_grad()
def _shake(module: nn.Module) -> None:
    """The interpolating start hides the trunk, and what variants add starts at zero."""
    for index, weights in enumerate(module.parameters()):
        inputs = weights[0].numel() if weights.ndim > 1 else 25
        weights.add_(_noise(index, *weights.shape) / (2 * inputs**0.5))


def of_loss(expression: str, patch_size: int) -> Behaviour:
    with _repeatable():
        loss, hr = build_loss(expression, patch_size), _pictures(patch_size)
        outputs = [(hr + size * _noise(3, *hr.shape)).requires_grad_() for size in _ERROR_SIZES]
        terms = [loss.terms(sr, hr) for sr in outputs]
        found: Behaviour = {f"loss {name}": [_summary(each[name])[0] for each in terms] for name in terms[0]}
        found["loss gradient"] = _gradient(torch.stack(list(terms[-1].values())).sum(), outputs[-1])
        for index, learned in enumerate(loss.parameters()):  # Far from their start, as they will be.
            learned.data.add_(_noise(index, *learned.shape) - 1)
        return found | {"loss when it has learned": _summary(loss(outputs[-1], hr))}


def _of_network(model: nn.Module, side: int) -> Behaviour:
    """The caller builds `model` under `_repeatable`, so that the way it starts counts too."""
    image = _pictures(12 if isinstance(model, Network) else side).requires_grad_()  # Others may need their real size.
    found: Behaviour = {"network at its start": _summary(model(image))}
    _shake(model)
    total = torch.stack([weight * output for weight, output in supervised_outputs(model, image)]).sum(0)
    found["network"] = _summary(total)
    found["network gradient"] = _gradient((total * _noise(4, *total.shape)).sum(), image)
    return found


def of_network(recipe: Recipe) -> Behaviour:
    if recipe.model == COMMUNITY:
        return {}  # An installed package's code, whose weights are in the recipe.
    with _repeatable():
        return _of_network(recipe.build(), recipe.budget.patch_size // recipe.budget.scale)


def of_recipe(recipe: Recipe) -> Behaviour:
    return of_network(recipe) | of_loss(recipe.loss, recipe.budget.patch_size)


def of_metric(key: MetricKey) -> Behaviour:
    protocol, name = key
    hr = _pictures(max(64, METRICS[name].least_side + 8))[0]
    with _repeatable():
        values = {
            f"at {size}": score(hr + size * _noise(3, *hr.shape), hr, 4, protocol, [name]) for size in (0.03, 0.3)
        }
    found: Behaviour = {size: _summary(torch.tensor(value[name])) for size, value in values.items()}
    return found | {"source": source_digest(METRICS[name].function) or ""}


@cache
def format_1() -> dict[str, Behaviour]:
    """Runs and scores of format 1 hold no readings. These are those of the code that made them."""
    return read_json(Path(__file__).with_name("format-1.json"))


def of_entry(kind: str, name: str) -> Behaviour:
    """One registered loss, model or variant, by itself."""
    if kind == "loss":
        return of_loss(name, 48)
    model, variant = (name, "none") if kind == "model" else (DEFAULT_MODEL, name)
    with _repeatable():
        return _of_network(build_model(model, 4, variant, "interpolating", **model_options(model, "tiny")), 12)


def is_as_in_format_1(recipe: Recipe) -> bool:
    used = [("model", recipe.model), *(("variant", name) for name in variant_names(recipe.variant))]
    used += [("loss", name) for name in loss_terms(recipe.loss)]
    known = format_1()
    return all(
        f"{kind} {name}" in known and agree(of_entry(kind, name), known[f"{kind} {name}"]) for kind, name in used
    )
