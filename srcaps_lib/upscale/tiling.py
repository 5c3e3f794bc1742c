"""Running a network over an image of any size, tile by tile."""

import math
from collections.abc import Iterator
from itertools import pairwise, product
from typing import Any

import torch
from torch import Tensor, nn

from srcaps_lib.images.resizing import resize
from srcaps_lib.models.layers import Bicubic
from srcaps_lib.models.network import Network
from srcaps_lib.workbook.crops import Window, widened
from srcaps_lib.workbook.networks.description import describe
from srcaps_lib.workbook.networks.probing import PROBE_SIDE, check_output, device_of, harsh_picture, is_same_output
from srcaps_lib.workbook.networks.starting_weights import seeded

APPROXIMATE_MARGIN = 32  # For networks that see the whole image.
_USUAL_MARGINS = (8, 16, 32, 48)
_LIVE_ACTIVATIONS = 6  # Copies of the widest activation that exist at once, with the allocator's slack.
# A probe's strip is this thick, and goes on this far beyond its tile's margins. No window's side divides a prime.
_STRIP, _BEYOND = 12, 67


def _guides(model: nn.Module, image: Tensor) -> list[Tensor]:
    return model.guides(image[None]) if isinstance(model, Network) else []


def _tile_output(
    model: nn.Module, image: Tensor, guides: list[Tensor], window: Window, margin: int, factor: int
) -> Tensor:
    """The enlargement of one window of `image` (3, H, W), from that window and `margin` pixels around it."""
    outer, (_, rows, columns) = widened(window, margin)
    device = device_of(model)
    # A copy, since a network may change its input. Convolutions then follow the layout of their weights.
    crop = image[outer][None].to(device).clone(memory_format=torch.contiguous_format)
    if guides:
        output = model(crop, [guide[0][outer][None].to(device) for guide in guides])
    else:
        output = model(crop)
    check_output(output, crop, describe(model).scale, describe(model).name or type(model).__name__)
    if factor != describe(model).scale:
        output = resize(output.float(), crop.shape[2] * factor, crop.shape[3] * factor)
    return output[0, :, _enlarged(rows, factor), _enlarged(columns, factor)].float().cpu()


def _enlarged(axis: slice, factor: int) -> slice:
    return slice(axis.start * factor, axis.stop * factor)


def _cuts(length: int, tile: int) -> list[slice]:
    count = math.ceil(length / tile)
    return [slice(*ends) for ends in pairwise(length * index // count for index in range(count + 1))]


def tiles(
    model: nn.Module, image: Tensor, tile: int, margin: int, factor: int
) -> Iterator[tuple[slice, slice, Tensor]]:
    """The output's rows, columns and values (3, h, w) for each tile of `image` (3, H, W), enlarged by `factor`."""
    if factor != describe(model).scale:
        margin += Bicubic.reach
    guides = _guides(model, image) if tile < max(image.shape[1:]) else []  # For a whole image, it makes its own.
    for rows, columns in product(_cuts(image.shape[1], tile), _cuts(image.shape[2], tile)):
        values = _tile_output(model, image, guides, (slice(None), rows, columns), margin, factor)
        yield _enlarged(rows, factor), _enlarged(columns, factor), values


@torch.no_grad()
def exact_margin(model: nn.Module) -> int | None:
    """One with which tiles were seen to give the whole image's result. The network's `reach` is tried first."""
    claimed = describe(model).reach
    if isinstance(claimed, int) and claimed >= 0 and _exact_among(model, [claimed]):
        return claimed
    exact = _exact_among(model, list(_USUAL_MARGINS))
    return exact[0] if exact else None


def _exact_among(model: nn.Module, margins: list[int]) -> list[int]:
    """Tried on a long strip, across and then down. Its ends are far too bright, so that any use of them shows."""
    first = _BEYOND + max(margins)
    middle, whole = slice(first, first + _STRIP), slice(0, _STRIP)
    strip = harsh_picture(_STRIP, 2 * first + _STRIP)[0]
    strip[..., :_BEYOND] *= 30
    strip[..., -_BEYOND:] *= 30
    scale = describe(model).scale
    for image, rows, columns in ((strip, whole, middle), (strip.mT, middle, whole)):
        try:
            with seeded():
                output = model(image[None].to(device_of(model)).contiguous().clone())
                expected = output[0, :, _enlarged(rows, scale), _enlarged(columns, scale)].float().cpu()
                window, guides = (slice(None), rows, columns), _guides(model, image)
                found = {margin: _tile_output(model, image, guides, window, margin, scale) for margin in margins}
        except Exception:  # A network that takes only some sizes can refuse the others in any way.
            return []
        margins = [margin for margin in margins if is_same_output(found[margin], expected)]
    return margins


@torch.no_grad()
def side_within(model: nn.Module, memory: float) -> int:
    """The side of the largest square input whose activations fit in `memory` bytes."""
    sizes = [12 * (PROBE_SIDE * describe(model).scale) ** 2]  # The UPNet's overlapping patches.

    def note_sizes(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        sizes.extend(tensor.numel() for tensor in (*inputs, output) if isinstance(tensor, Tensor))

    hooks = [module.register_forward_hook(note_sizes) for module in model.modules()]
    try:
        model(torch.zeros(1, 3, PROBE_SIDE, PROBE_SIDE, device=device_of(model)))
    finally:
        for hook in hooks:
            hook.remove()
    bytes_per_pixel = _LIVE_ACTIVATIONS * 4 * max(sizes) / PROBE_SIDE**2
    return math.isqrt(int(memory / bytes_per_pixel))
