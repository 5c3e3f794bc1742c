"""Running a network over an image of any size, tile by tile."""

import math
from collections.abc import Iterator
from itertools import pairwise, product
from typing import Any

import torch
from torch import Tensor, nn

from srcaps_lib.images import resize
from srcaps_lib.models import scale_of
from srcaps_lib.models.layers import Bicubic
from srcaps_lib.models.network import Network

_LIVE_ACTIVATIONS = 6  # Copies of the widest activation that exist at once, with the allocator's slack.
_GUESSED_REACH = 32  # The overlap for networks that see the whole image, whose tiles can only approximate it.
_PROBE_SIDE = 16


def has_finite_reach(model: nn.Module) -> bool:
    return getattr(model, "reach", None) is not None


def overlap(model: nn.Module) -> int:
    return model.reach if has_finite_reach(model) else _GUESSED_REACH  # type: ignore[return-value]


@torch.no_grad()
def side_within(model: nn.Module, memory: float, device: torch.device) -> int:
    """The side of the largest square input whose activations fit in `memory` bytes."""
    sizes = [12 * (_PROBE_SIDE * scale_of(model)) ** 2]  # The UPNet's overlapping patches.

    def note_sizes(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        sizes.extend(tensor.numel() for tensor in (*inputs, output) if isinstance(tensor, Tensor))

    hooks = [module.register_forward_hook(note_sizes) for module in model.modules()]
    try:
        model(torch.zeros(1, 3, _PROBE_SIDE, _PROBE_SIDE, device=device))
    finally:
        for hook in hooks:
            hook.remove()
    return math.isqrt(int(memory / (_LIVE_ACTIVATIONS * 4 * max(sizes) / _PROBE_SIDE**2)))


def _spans(length: int, tile: int, margin: int) -> list[tuple[int, int, int, int]]:
    """Along one axis: each tile's start and end, and the same with its margins."""
    count = -(-length // tile)
    cuts = [length * index // count for index in range(count + 1)]
    return [(start, end, max(start - margin, 0), min(end + margin, length)) for start, end in pairwise(cuts)]


def tiles(
    model: nn.Module, image: Tensor, tile: int, factor: int, device: torch.device
) -> Iterator[tuple[slice, slice, Tensor]]:
    """The output's rows, columns and values (3, h, w) for each tile of `image` (3, H, W), enlarged by `factor`."""
    margin = overlap(model) + Bicubic.reach * (factor != scale_of(model))
    batch = image[None]
    guides = model.guides(batch) if isinstance(model, Network) else []
    for rows, columns in product(*(_spans(length, tile, margin) for length in image.shape[1:])):
        crops = [
            whole[..., rows[2] : rows[3], columns[2] : columns[3]]
            .to(device)
            .contiguous(memory_format=torch.channels_last)
            for whole in (batch, *guides)
        ]
        output = model(crops[0], crops[1:]) if guides else model(crops[0])
        if factor != scale_of(model):
            output = resize(output.float(), crops[0].shape[2] * factor, crops[0].shape[3] * factor)
        inner = [slice((start - padded) * factor, (end - padded) * factor) for start, end, padded, _ in (rows, columns)]
        place = [slice(start * factor, end * factor) for start, end, _, _ in (rows, columns)]
        yield place[0], place[1], output[0, :, inner[0], inner[1]].float().cpu()
