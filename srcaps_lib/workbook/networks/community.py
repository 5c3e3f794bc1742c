"""Published networks that spandrel recognises by their weights: SwinIR, SPAN, Compact, ESRGAN, HAT and the rest."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from srcaps_lib.errors import SettingsError, StorageError
from srcaps_lib.models.building import SCALE_KEYWORDS
from srcaps_lib.models.layers import COLOURS, DIV2K_MEAN
from srcaps_lib.models.variants import pixel_range
from srcaps_lib.workbook.networks.description import Architecture, note_down
from srcaps_lib.workbook.networks.layout import Layout

COMMUNITY = "spandrel"  # In place of a model's name: the weights say what the network is.
_PIXELS = "pixel_convention"
_TIMES_ITS_BYTES, _ANY_NETWORK, _LEAST_COST = 4, 10**7, 500  # In values. Making a layer takes time, however small.
_HOW_TO_REGISTER = (
    'At x2, x3 or x4, register its class, as in MODELS["mine"] = MyNetwork, in a cell or in a file that you name with '
    "-p code. At another scale, enlarge with its own code. "
    "A run's weights need the other files of its folder beside them."
)


class CommunityNetwork(nn.Module):
    """What spandrel's own call computes, but differentiable and not clamped."""

    def __init__(self, descriptor: Any) -> None:
        super().__init__()
        self.network: nn.Module = descriptor.model
        self.call, self.size_rules = descriptor._call_fn, descriptor.size_requirements
        self.scale: int = descriptor.scale
        self.name: str = descriptor.architecture.name
        self.tags: list[str] = descriptor.tags
        supported = {"float32": True, "bf16": descriptor.supports_bfloat16, "float16": descriptor.supports_half}
        note_down(
            self,
            scale=self.scale,
            architecture=Architecture(COMMUNITY),
            precisions=tuple(name for name, is_supported in supported.items() if is_supported),
        )

    @property
    def scales_its_pixels(self) -> bool:
        """Whether it begins with `(image - mean) * img_range`, as BasicSR's networks do. No file records those two."""
        return hasattr(self.network, "img_range") and isinstance(getattr(self.network, "mean", None), Tensor)

    def read_pixels_as(self, white: float, is_shifted: bool) -> None:
        """The choice becomes part of the state, so a run that fine-tunes this network keeps it."""
        network: Any = self.network
        if self.scales_its_pixels:
            network.img_range = white
            network.mean = torch.tensor(DIV2K_MEAN if is_shifted else (0.0, 0.0, 0.0)).view(1, COLOURS, 1, 1)
        else:
            pixel_range(self, white, is_shifted)
        self.register_buffer(_PIXELS, torch.tensor([white, is_shifted], dtype=torch.float32))

    def forward(self, image: Tensor) -> Tensor:
        height, width = image.shape[2:]
        rules = self.size_rules
        sides = (torch.sym_max(height, width),) * 2 if rules.square else (height, width)
        # This also copies, which keeps the image from the networks that write into their input.
        padded = image.contiguous()
        for axis, side in zip((2, 3), sides, strict=True):
            multiples = (torch.sym_max(side, rules.minimum) + rules.multiple_of - 1) // rules.multiple_of
            padded = _mirrored(padded, axis, multiples * rules.multiple_of)
        return self.call(self.network, padded)[..., : height * self.scale, : width * self.scale].to(image.dtype)


def _mirrored(image: Tensor, axis: int, length: int) -> Tensor:
    """Extended to `length` by its mirror image, and then by that one's end. It has no `if`, so an export is right."""
    last = image.shape[axis] - 1
    places = torch.arange(length, device=image.device)
    return image.index_select(axis, torch.minimum(places, 2 * last - places).clamp(min=0))


def unknown_architecture() -> StorageError:
    if not find_spec("spandrel"):
        return StorageError(
            "Its architecture is unknown. Many published ones open after: pip install spandrel. "
            f"For any other: {_HOW_TO_REGISTER}"
        )
    return StorageError(
        "Its architecture is unknown: it is no EDSR or RCAN, no network that spandrel knows, and no registered "
        f"model. {_HOW_TO_REGISTER}"
    )


def from_state_dict(state: dict[str, Any]) -> CommunityNetwork:
    """From a CommunityNetwork's own state."""
    network = recognised({key.removeprefix("network."): value for key, value in state.items() if key != _PIXELS})
    if network is None:
        raise unknown_architecture()
    if _PIXELS in state:
        white, is_shifted = state[_PIXELS].tolist()
        network.read_pixels_as(white, bool(is_shifted))
    return network


def recognised(weights: dict[str, Any]) -> CommunityNetwork | None:
    """None if spandrel does not know these weights, or is not installed."""
    if not find_spec("spandrel"):
        return None
    descriptor = _descriptor(weights)
    if descriptor is None and any("attn_mask" in name for name in weights):  # Loaders take those to be for a square.
        descriptor = _descriptor({name: value for name, value in weights.items() if "attn_mask" not in name})
    if descriptor is None:
        return None
    if descriptor.purpose != "SR" or (descriptor.input_channels, descriptor.output_channels) != (COLOURS, COLOURS):
        raise StorageError(
            f"This {descriptor.architecture.name} is not an RGB upscaler: it is for {descriptor.purpose} at "
            f"x{descriptor.scale}, from {descriptor.input_channels} channels to {descriptor.output_channels}."
        )
    return CommunityNetwork(descriptor)


def _descriptor(weights: dict[str, Any]) -> Any:
    import spandrel

    load = nn.Module.load_state_dict

    def load_what_is_learnt(network: nn.Module, stored: dict[str, Any]) -> Any:
        misfits = Layout.of(network).misfits(stored)
        fitting = {name: value for name, value in stored.items() if name not in (misfits or ())}
        return load(network, fitting, strict=misfits is None)

    with (
        suppress(Exception),  # Each architecture's loader fails in its own way.
        torch.random.fork_rng(devices=[]),
        no_larger_than(weights),
        patch.object(nn.Module, "load_state_dict", load_what_is_learnt),
    ):
        return spandrel.MAIN_REGISTRY.load(dict(weights))
    return None


def for_scale(opened: CommunityNetwork, scale: int) -> CommunityNetwork:
    """With fresh weights. spandrel keeps the arguments that built each of its networks."""
    arguments = dict(opened.network.hyperparameters)  # type: ignore[arg-type]
    arguments |= {name: scale for name in SCALE_KEYWORDS if arguments.get(name) == opened.scale}
    rebuilt = from_state_dict(type(opened.network)(**arguments).state_dict())
    if rebuilt.scale != scale:
        raise SettingsError(f"This {opened.name} enlarges x{opened.scale}, and cannot be rebuilt for x{scale}.")
    return rebuilt


@contextmanager
def no_larger_than(weights: dict[str, Any]) -> Iterator[None]:
    """Loaders take sizes from a few names and shapes, so a small file could have them build gigabytes."""
    stored = {value.untyped_storage().data_ptr(): value.untyped_storage().nbytes() for value in weights.values()}
    limit = _TIMES_ITS_BYTES * sum(stored.values()) + _ANY_NETWORK
    registered = 0

    def count(module: nn.Module, name: str, parameter: nn.Parameter) -> None:
        nonlocal registered
        registered += max(parameter.numel(), _LEAST_COST)
        if registered > limit:
            raise ValueError("This network is far larger than its weights.")

    with register_module_parameter_registration_hook(count):
        yield
