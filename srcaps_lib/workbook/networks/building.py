"""From an architecture, as a run stores it, to its network with fresh or trained weights."""

import ast
import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from srcaps_lib.models.building import NO_VARIANT, assemble, model_options, start_as_interpolator, variant_names
from srcaps_lib.models.upnet import UPNet
from srcaps_lib.workbook.networks import community
from srcaps_lib.workbook.networks.community import COMMUNITY
from srcaps_lib.workbook.networks.description import Architecture, note_down
from srcaps_lib.workbook.networks.starting_weights import built_by_name, seeded
from srcaps_lib.workbook.networks.zero_init import layers_to_zero, set_to_zero

if TYPE_CHECKING:
    from srcaps_lib.workbook.runs.recipe import Recipe

Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Trained:
    """Weights to begin from, and the variant that their network had."""

    weights: Weights
    variant: str = NO_VARIANT


def shapes_of(weights: Weights) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in weights.items()}


def load_what_fits(network: nn.Module, weights: Weights) -> None:
    own = network.state_dict()
    fitting = {name: value for name, value in weights.items() if name in own and own[name].shape == value.shape}
    network.load_state_dict(fitting, strict=False)


def _bridge_new_steps(network: nn.Module, weights: Weights) -> None:
    """x2 weights lack the second step of our x4 upscaler, and random ones there would hide all that they know."""
    for name, part in network.named_modules():
        is_from_x2 = f"{name}.steps.0.weight" in weights and not any(f"{name}.steps.1." in key for key in weights)
        if isinstance(part, UPNet) and part.scale == 4 and is_from_x2:
            part.start_second_step_as_interpolator()


def restored(stored: dict[str, Any], model: str = "") -> dict[str, Any]:
    """Keywords, from the form in which JSON holds them."""
    keywords = {}
    for keyword, value in stored.items():
        if not isinstance(value, dict):
            keywords[keyword] = value
        elif "literal" in value:
            keywords[keyword] = ast.literal_eval(value["literal"])
        else:
            keywords[keyword] = model_options(model, value["size"])[keyword]
    return keywords


def build_network(
    architecture: Architecture,
    scale: int,
    trained: Trained | None = None,
    after_stage: Callable[[nn.Module], None] = lambda network: None,
) -> nn.Module:
    """Drawn from the generators as they stand. Trained weights go in first, so that a new variant edits those."""
    if architecture.model == COMMUNITY:
        return community.from_state_dict(trained.weights if trained else {})

    def finish_stage(network: nn.Module, variant: str) -> None:
        after_stage(network)
        if trained and variant in (NO_VARIANT, *variant_names(trained.variant)):
            load_what_fits(network, trained.weights)
            _bridge_new_steps(network, trained.weights)
        if trained and architecture.start == "interpolating":  # Only to mark the channels that carry the image.
            weights = copy.deepcopy(network.state_dict())
            start_as_interpolator(network)
            network.load_state_dict(weights)

    options = restored(architecture.options, architecture.model)
    variants = {name: restored(architecture.keywords.get(name, {})) for name in variant_names(architecture.variant)}
    start = "random" if trained else architecture.start
    network = assemble(architecture.model, scale, options, variants, start, finish_stage)
    note_down(network, scale=scale)
    return network


def network_at_start(recipe: "Recipe", seed: int, trained: Trained | None = None) -> nn.Module:
    budget, build = recipe.budget, partial(build_network, recipe.architecture, recipe.budget.scale, trained)
    network = built_by_name(build, seed)
    if budget.start == "interpolating" and not (trained or hasattr(network, "start_as_interpolator")):
        with seeded():
            names = layers_to_zero(build(), budget.patch_size // budget.scale, budget.scale)
        for name in names:
            set_to_zero(network.get_submodule(name))
    return network
