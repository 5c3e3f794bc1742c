"""Published networks that spandrel recognises by their weights: SwinIR, SPAN, Compact, ESRGAN, HAT and the rest."""

import copy
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from srcaps_lib.base.errors import StorageError
from srcaps_lib.models.layers import COLOURS

_PROBE_SIDE, _LONGEST_REACH = 64, 48


class CommunityNetwork(nn.Module):
    """What spandrel's own call computes, but differentiable and not clamped."""

    def __init__(self, descriptor: Any) -> None:
        super().__init__()
        self.network: nn.Module = descriptor.model
        self.call, self.size_rules = descriptor._call_fn, descriptor.size_requirements
        self.scale: int = descriptor.scale
        self.name: str = descriptor.architecture.name
        supported = {"float32": True, "bf16": descriptor.supports_bfloat16, "float16": descriptor.supports_half}
        self.precisions = tuple(name for name, is_supported in supported.items() if is_supported)
        self.notes: tuple[str, ...] = (f"Read by spandrel as {', '.join([self.name, *descriptor.tags])}.",)

    def forward(self, image: Tensor) -> Tensor:
        height, width = image.shape[2:]
        right, below = self.size_rules.get_padding(width, height)
        mirrored = min(right, width - 1), min(below, height - 1)
        # Padding also copies, which keeps the image from the networks that write into their input.
        padded = functional.pad(image.contiguous(), (0, mirrored[0], 0, mirrored[1]), "reflect")
        padded = functional.pad(padded, (0, right - mirrored[0], 0, below - mirrored[1]), "replicate")
        return self.call(self.network, padded)[..., : height * self.scale, : width * self.scale].to(image.dtype)

    @cached_property
    @torch.no_grad()
    def reach(self) -> int | None:
        """How far a NaN spreads, in input pixels. None unless that is near, and a crop gives the same values."""
        probe = copy.deepcopy(self).cpu().eval()
        image = torch.rand(1, COLOURS, _PROBE_SIDE, _PROBE_SIDE, generator=torch.Generator().manual_seed(0))
        image[..., 0, 0] = torch.nan
        with torch.autocast("cpu", enabled=False):
            whole = probe(image)
            reach = max(whole.isnan().nonzero()[:, 2:].flatten().tolist(), default=0) // self.scale
            if not 0 < reach <= _LONGEST_REACH:
                return None
            side = (_PROBE_SIDE - 1 - reach) * self.scale
            cropped = probe(image[..., 1:, 1:])
        return reach if torch.allclose(cropped[..., -side:, -side:], whole[..., -side:, -side:], atol=1e-5) else None


def from_state_dict(state: dict[str, Any]) -> CommunityNetwork:
    """From a published file's content, or from a CommunityNetwork's own state."""
    if not find_spec("spandrel"):
        raise StorageError("Networks other than EDSR and RCAN need an extra. Run: pip install spandrel")
    import spandrel

    try:
        state = {key.removeprefix("network."): value for key, value in state.items()}
        with torch.random.fork_rng(devices=[]):
            descriptor = spandrel.MAIN_REGISTRY.load(state)
    except Exception as error:  # Each architecture's loader fails in its own way.
        raise StorageError(
            "These are not the whole weights of an EDSR, an RCAN or a network that spandrel knows. "
            "A run's weights need the other files of its folder beside them."
        ) from error
    if descriptor.purpose != "SR" or (descriptor.input_channels, descriptor.output_channels) != (COLOURS, COLOURS):
        raise StorageError(
            f"This {descriptor.architecture.name} is not an RGB upscaler: it is for {descriptor.purpose} at "
            f"x{descriptor.scale}, from {descriptor.input_channels} channels to {descriptor.output_channels}."
        )
    return CommunityNetwork(descriptor)
