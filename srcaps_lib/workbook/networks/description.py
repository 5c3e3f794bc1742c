"""What is known about a network besides its layers. It travels with the module, also into copies of it."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn

from srcaps_lib.models.layers import COLOURS
from srcaps_lib.models.network import Network
from srcaps_lib.workbook.hardware import DTYPES
from srcaps_lib.workbook.networks.probing import PROBE_SIDE, check_output, device_of, evaluating
from srcaps_lib.workbook.own_code.faults import explained

_ATTRIBUTE = "_srcaps_description"


@dataclass(frozen=True)
class Architecture:
    """How to build the network again. Options are in the form that a run stores."""

    model: str
    options: dict[str, Any] = field(default_factory=dict)
    variant: str = "none"
    keywords: dict[str, dict[str, Any]] = field(default_factory=dict)  # Of its variants, by their names.
    start: str = "random"  # This decides which channels `partial_conv` leaves alone.


@dataclass(frozen=True)
class Stage:
    """One training that a network has had."""

    train_data: str
    scale: int
    steps: int
    batch_size: int
    patch_size: int
    loss: str
    degradation: str = "none"


@dataclass(frozen=True)
class Description:
    scale: int
    name: str = ""
    reach: int | None = None  # Input pixels on each side that affect an output pixel, as the network claims.
    precisions: tuple[str, ...] = tuple(DTYPES)
    architecture: Architecture | None = None
    notes: tuple[str, ...] = ()  # How its file was understood.
    history: tuple[Stage, ...] = ()  # The earliest first.
    has_whole_history: bool = False  # Its first stage began from fresh weights.
    origin: str | None = None  # A hash of the trained network that it and the other seeds of its recipe go back to.
    train_pictures: tuple[Any, ...] = ()  # Their signatures.
    has_unknown_pictures: bool = True
    is_edited: bool = False  # Its code no longer computes what its weights did when they were trained.

    def __deepcopy__(self, memo: Any) -> "Description":
        return self


def describe(network: nn.Module) -> Description:
    """Of any module. One that was not built or opened here is tried, since its `scale` may mean something else."""
    if not hasattr(network, _ATTRIBUTE):
        note_down(network, scale=network.scale if isinstance(network, Network) else _measured_scale(network))
    return replace(getattr(network, _ATTRIBUTE), reach=getattr(network, "reach", None))


def note_down(network: nn.Module, **facts: Any) -> None:
    """The first facts about a network include its scale."""
    known = getattr(network, _ATTRIBUTE, None)
    description = replace(known, **facts) if known else Description(**facts)
    setattr(network, _ATTRIBUTE, description)
    for name in ("scale", "notes"):  # Users read these from the module.
        is_ours = known is not None and getattr(network, name, None) is getattr(known, name)
        if (is_ours or not hasattr(network, name)) and getattr(description, name):
            setattr(network, name, getattr(description, name))


@torch.no_grad()
def _measured_scale(network: nn.Module) -> int:
    side = 2 * PROBE_SIDE  # Padding that it fails to crop must not pass for a larger scale.
    image = torch.zeros(1, COLOURS, side, side, device=device_of(network))
    with explained(f"{type(network).__name__} cannot enlarge a picture"), evaluating(network):
        output = network(image)
    scale = max(output.shape[-1] // side, 1) if isinstance(output, torch.Tensor) else 1
    check_output(output, image, scale, type(network).__name__)
    return scale
