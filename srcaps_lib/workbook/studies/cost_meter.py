"""The costs of a result's methods, all measured on one device and one input."""

import math
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field

import torch
from torch import nn

from srcaps_lib.workbook import hardware
from srcaps_lib.workbook.hardware import gpu_convolutions
from srcaps_lib.workbook.networks import cost
from srcaps_lib.workbook.networks.description import describe
from srcaps_lib.workbook.networks.probing import device_of, harsh_picture
from srcaps_lib.workbook.networks.starting_weights import seeded


@dataclass
class Cost:
    """A folder of images has none."""

    parameters: float = math.nan
    multiply_adds: float = math.nan
    milliseconds: float = math.nan
    uncounted: str = ""  # The operations that `multiply_adds` leaves out.


@dataclass
class CostMeter:
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    _measured: dict[Hashable, Cost] = field(default_factory=dict)

    def __str__(self) -> str:
        timed = "that same output" if self.device.type == "cuda" else f"an input of {cost.PROBE_SIDE}x{cost.PROBE_SIDE}"
        return (
            f"Multiply-adds are those of convolutions and matrix products, for an output of {cost.OUTPUT_WIDTH}x"
            f"{cost.OUTPUT_HEIGHT}. Times are of each network's own forward pass in float32, for {timed}, on "
            f"{hardware.device_name(self.device)}."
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
        found = Cost()
        with seeded(), gpu_convolutions(tuned=False):  # A network that refuses a size still has its scores.
            with suppress(Exception):
                found.parameters = cost.deployed_parameters(network)
            with suppress(Exception):
                found.multiply_adds, uncounted = cost.multiply_adds(network, scale)
                found.uncounted = ", ".join(uncounted)
            with suppress(Exception):
                found.milliseconds = cost.milliseconds(network, harsh_picture(*size).to(device_of(network)))
        return found
