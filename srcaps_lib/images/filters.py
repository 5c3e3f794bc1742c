"""Edge maps, regions, sharpening and coordinates, on Kornia. Images are (N, C, H, W) in [0, 1].

Kornia is imported by the functions that use it, since that takes half as long as importing torch.
"""

import torch
from torch import Tensor

EDGE_THRESHOLD = 0.12
SMOOTH_THRESHOLD = 0.06
REGIONS = ("edge", "texture", "smooth")

_EPSILON = 1e-6  # Keeps the gradient of a magnitude finite on flat patches.


def luminance(image: Tensor) -> Tensor:
    """The literature's Y (BT.601, studio range) divided by 255: (..., 3, H, W) to (..., 1, H, W)."""
    red, green, blue = image.split(1, dim=-3)
    return (16 + 65.481 * red + 128.553 * green + 24.966 * blue) / 255


def _filtered(image: Tensor, kernel: Tensor) -> Tensor:
    from kornia.filters import filter2d

    return filter2d(image, kernel[None], border_type="replicate")


def _difference_taps(image: Tensor) -> Tensor:
    """-1, 0, 1. They are made on the image's device: Kornia's own kernels come from the host, which stalls a GPU."""
    return torch.arange(-1, 2, dtype=image.dtype, device=image.device)


def gradients(image: Tensor) -> tuple[Tensor, Tensor]:
    """Sobel's d/dx and d/dy per channel, not divided by 8."""
    taps = _difference_taps(image)
    kernel = (2 - taps.abs()).outer(taps)
    return _filtered(image, kernel), _filtered(image, kernel.T)


def _magnitude(*responses: Tensor) -> Tensor:
    return torch.sqrt(sum((response.square() for response in responses[1:]), responses[0].square() + _EPSILON))


def sobel_edges(image: Tensor) -> Tensor:
    return _magnitude(*gradients(image))


def diagonal_edges(image: Tensor) -> Tensor:
    """The magnitude of Sobel turned by 45 degrees both ways."""
    taps = _difference_taps(image)
    return _magnitude(_filtered(image, taps - taps[:, None]), _filtered(image, taps + taps[:, None]))


def corner_edges(image: Tensor) -> Tensor:
    """The magnitude of d2/dxdy. It is doubled, so that its absolute taps sum to 8, as Sobel's do."""
    taps = _difference_taps(image)
    return _magnitude(_filtered(image, 2 * taps.outer(taps)))


def unsharp(image: Tensor, sigma: float = 1.0) -> Tensor:
    """A 5x5 unsharp mask, clamped to [0, 1]."""
    from kornia.filters import unsharp_mask

    return unsharp_mask(image, 5, (sigma, sigma)).clamp(0, 1)


def edge_strength(image: Tensor) -> Tensor:
    """The Sobel magnitude of luminance, as (N, 1, H, W). `image` is RGB, or luminance already."""
    return torch.hypot(*gradients(luminance(image) if image.shape[1] == 3 else image))


@torch.no_grad()
def region_masks(reference: Tensor, other: Tensor | None = None) -> Tensor:
    """Li and Bovik's edge, texture and smooth masks, as (N, 3, H, W) zeros and ones."""
    strength = edge_strength(reference)
    either = strength if other is None else strength.maximum(edge_strength(other))
    return regions_by_strength(strength, either, strength.amax(dim=(1, 2, 3), keepdim=True))


def regions_by_strength(
    strength: Tensor,
    either: Tensor,
    strongest: Tensor,
    edge_threshold: float = EDGE_THRESHOLD,
    smooth_threshold: float = SMOOTH_THRESHOLD,
) -> Tensor:
    """The masks from the reference's edge strength, the greater of both images', and the reference's maximum."""
    # The floor keeps the rounding noise of a flat image from counting as edges.
    strongest = strongest.clamp(min=1e-4)
    edge = either > edge_threshold * strongest
    smooth = ~edge & (strength < smooth_threshold * strongest)
    return torch.cat([edge, ~edge & ~smooth, smooth], dim=1).to(strength.dtype)


def coordinates(image: Tensor) -> Tensor:
    """x and y of every pixel in [-1, 1], as (N, 2, H, W). An axis of one pixel is at -1."""
    from kornia.geometry import create_meshgrid

    count, _, height, width = image.shape
    places = create_meshgrid(height, width, normalized_coordinates=False, device=image.device, dtype=image.dtype)
    grid = 2 * places / places[0, -1, -1].clamp(min=1) - 1
    return grid.permute(0, 3, 1, 2).expand(count, -1, -1, -1)


def border_weights(height: int, width: int, kernel_size: int, device: torch.device | None = None) -> Tensor:
    """Kernel area over the number of its pixels that lie inside the image, as (H, W)."""
    reach = kernel_size // 2

    def inside(length: int) -> Tensor:
        position = torch.arange(length, device=device)
        return position.clamp(max=reach) + position.flip(0).clamp(max=reach) + 1

    return kernel_size**2 / (inside(height)[:, None] * inside(width))
