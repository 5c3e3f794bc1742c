"""From a model's name, options and variants to a network with its starting weights."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from srcaps_lib.base.errors import SettingsError, choose, unknown
from srcaps_lib.base.own_code import is_built_in, users_line
from srcaps_lib.models.description import note_down
from srcaps_lib.models.model_registry import SCALES, new_network
from srcaps_lib.models.network import Network
from srcaps_lib.models.upnet import UPNet
from srcaps_lib.models.variants import VARIANTS

STARTS = ("interpolating", "random")
NO_VARIANT = "none"
Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Trained:
    """Weights to begin from, and the variant that their network had."""

    weights: Weights
    variant: str = NO_VARIANT


def shapes_of(weights: Weights) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in weights.items()}


def variant_names(variant: str) -> list[str]:
    """The parts of "partial_conv+coordconv", in the order in which they apply."""
    names = {choose("variant", part.strip(), [*VARIANTS, NO_VARIANT]) for part in variant.split("+")}
    return [name for name in VARIANTS if name in names]


def build_model(
    name: str, scale: int = 4, variant: str = NO_VARIANT, start: str = "random", **options: Any
) -> nn.Module:
    """A network with fresh weights, at the paper's size unless `options` say otherwise.

    With `start="interpolating"`, a network that has `start_as_interpolator` begins as an interpolator.
    """
    if scale not in SCALES:
        raise unknown("scale", str(scale), map(str, SCALES))
    variants: dict[str, dict[str, Any]] = {each: {} for each in variant_names(variant)}
    return assemble(name, scale, options, variants, choose("start", start, STARTS))


def assemble(
    name: str,
    scale: int,
    options: dict[str, Any],
    variants: dict[str, dict[str, Any]],
    start: str,
    trained: Trained | None = None,
    after_stage: Callable[[nn.Module], None] = lambda network: None,
) -> nn.Module:
    """`variants` has each one's keywords. Trained weights go in first, so that a new variant edits those."""
    network = new_network(name, scale, options)
    note_down(network, scale=scale)
    after_stage(network)
    if trained:
        load_what_fits(network, trained.weights)
        _bridge_new_steps(network, trained.weights)
    for variant, keywords in variants.items():
        if start == "interpolating" and not is_built_in(VARIANTS[variant]):
            _interpolate(network, keeps_weights=bool(trained))  # The variant may wrap the layers that this sets.
        _apply(variant, keywords, network, name)
        after_stage(network)
        if trained and variant in variant_names(trained.variant):
            load_what_fits(network, trained.weights)
    if start == "interpolating":
        _interpolate(network, keeps_weights=bool(trained))
    return network


def _apply(variant: str, keywords: dict[str, Any], network: nn.Module, model: str) -> None:
    try:
        if is_built_in(VARIANTS[variant]) and not isinstance(network, Network):
            raise SettingsError("it is not built on srcaps_lib.models.network.Network")
        returned = VARIANTS[variant](network, **keywords)
        if isinstance(returned, nn.Module) and returned not in network.modules():
            raise SettingsError("a variant must edit the network in place, but it returned another")
    except SettingsError as reason:
        raise SettingsError(f"The variant {variant!r} does not apply to {model!r}: {reason}.") from None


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


def _interpolate(network: Any, keeps_weights: bool) -> None:
    """With `keeps_weights`, it only marks the channels that carry the image."""
    if not hasattr(network, "start_as_interpolator"):
        return
    before = copy.deepcopy(network.state_dict())
    try:
        network.start_as_interpolator()
        for tail in getattr(network, "extra_tails", ()):
            tail.start_as_interpolator()
    except (AttributeError, TypeError) as error:
        # Our start does not know every layer that a user puts in. Whether it worked is measured before training.
        if users_line(error):
            raise
        network.load_state_dict(before)
    if keeps_weights:
        network.load_state_dict(before)
