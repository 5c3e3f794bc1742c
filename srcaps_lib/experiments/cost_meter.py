"""The costs of a result's methods, all measured on one device and one input."""

import math
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field

import torch
from torch import nn

from srcaps_lib.base import hardware
from srcaps_lib.base.randomness import seeded
from srcaps_lib.models import cost
from srcaps_lib.models.community import COMMUNITY
from srcaps_lib.models.description import describe
from srcaps_lib.models.probing import device_of, harsh_picture
from srcaps_lib.runs.recipe import Recipe


@dataclass(frozen=True)
class Cost:
    """A folder of images has none."""

    parameters: float = math.nan
    multiply_adds: float = math.nan
    milliseconds: float = math.nan


def shape_of(recipe: Recipe) -> str:
    """The same for recipes whose networks cost the same, so that the noise of timing does not tell them apart."""
    own_code = {name: found for name, found in recipe.definitions.items() if name.startswith(("model ", "variant "))}
    keywords = {name: values for name, values in recipe.keywords.items() if name.startswith("variant ")}
    published = recipe.budget.start_weights if recipe.model == COMMUNITY else None
    return repr([recipe.model, recipe.options, recipe.variant, keywords, own_code, published, recipe.budget.scale])


@dataclass
class CostMeter:
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    _measured: dict[Hashable, Cost] = field(default_factory=dict)

    def __str__(self) -> str:
        timed = "that same output" if self.device.type == "cuda" else f"an input of {cost.PROBE_SIDE}x{cost.PROBE_SIDE}"
        return (
            f"Multiply-adds are those of convolutions and matrix products, for an output of {cost.OUTPUT_WIDTH}x"
            f"{cost.OUTPUT_HEIGHT}. Times are of each network's own forward pass in float32, for {timed}, on "
            f"{hardware.describe(self.device)}."
        )

    def cost_of(self, key: Hashable, load: Callable[[], nn.Module | None]) -> Cost:
        if key not in self._measured:
            network = load()
            self._measured[key] = Cost() if network is None else self._measure(network)
        return self._measured[key]

    def _measure(self, network: nn.Module) -> Cost:
        scale = describe(network).scale
        size = cost.PROBE_SIDE, cost.PROBE_SIDE  # On a CPU, a large network would take minutes for the field's size.
        if self.device.type == "cuda":
            size = cost.OUTPUT_HEIGHT // scale, cost.OUTPUT_WIDTH // scale
        measures: dict[str, Callable[[], float]] = {
            "parameters": lambda: cost.deployed_parameters(network),
            "multiply_adds": lambda: cost.multiply_adds(network, scale),
            "milliseconds": lambda: cost.milliseconds(network, harsh_picture(*size).to(device_of(network))),
        }
        found = {}
        for name, measure in measures.items():
            with suppress(Exception), seeded():  # A network that refuses this size still has its scores.
                found[name] = measure()
        return Cost(**found)
