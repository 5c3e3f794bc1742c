"""Published networks that spandrel recognises by their weights: SwinIR, SPAN, Compact, ESRGAN, HAT and the rest."""

from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from srcaps_lib.base.errors import StorageError
from srcaps_lib.models.description import Architecture, note_down
from srcaps_lib.models.layers import COLOURS

COMMUNITY = "spandrel"  # In place of a model's name: the weights say what the network is.
_HOW_TO_REGISTER = (
    'Register its class, as in MODELS["mine"] = MyNetwork, in a cell or in a file that you name with -p code. '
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
        supported = {"float32": True, "bf16": descriptor.supports_bfloat16, "float16": descriptor.supports_half}
        note_down(
            self,
            scale=self.scale,
            architecture=Architecture(COMMUNITY),
            precisions=tuple(name for name, is_supported in supported.items() if is_supported),
            notes=(f"Read by spandrel as {', '.join([self.name, *descriptor.tags])}.",),
        )

    def forward(self, image: Tensor) -> Tensor:
        height, width = image.shape[2:]
        right, below = self.size_rules.get_padding(width, height)
        mirrored = min(right, width - 1), min(below, height - 1)
        # Padding also copies, which keeps the image from the networks that write into their input.
        padded = functional.pad(image.contiguous(), (0, mirrored[0], 0, mirrored[1]), "reflect")
        padded = functional.pad(padded, (0, right - mirrored[0], 0, below - mirrored[1]), "replicate")
        return self.call(self.network, padded)[..., : height * self.scale, : width * self.scale].to(image.dtype)


def from_state_dict(state: dict[str, Any]) -> CommunityNetwork:
    """From a published file's content, or from a CommunityNetwork's own state."""
    if not find_spec("spandrel"):
        raise StorageError(
            "Its architecture is unknown. Many published ones open after: pip install spandrel. "
            f"For any other: {_HOW_TO_REGISTER}"
        )
    import spandrel

    try:
        state = {key.removeprefix("network."): value for key, value in state.items()}
        with torch.random.fork_rng(devices=[]):
            descriptor = spandrel.MAIN_REGISTRY.load(state)
    except Exception as error:  # Each architecture's loader fails in its own way.
        raise StorageError(
            "Its architecture is unknown: it is no EDSR or RCAN, no network that spandrel knows, and no registered "
            f"model. {_HOW_TO_REGISTER}"
        ) from error
    if descriptor.purpose != "SR" or (descriptor.input_channels, descriptor.output_channels) != (COLOURS, COLOURS):
        raise StorageError(
            f"This {descriptor.architecture.name} is not an RGB upscaler: it is for {descriptor.purpose} at "
            f"x{descriptor.scale}, from {descriptor.input_channels} channels to {descriptor.output_channels}."
        )
    return CommunityNetwork(descriptor)
