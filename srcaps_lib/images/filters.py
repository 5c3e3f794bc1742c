"""Edge maps, regions, sharpening and coordinates. Images are (N, C, H, W) in [0, 1]."""

import kornia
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


def _offsets(image: Tensor, reach: int = 1) -> tuple[Tensor, Tensor]:
    """x and y of a kernel's taps, as a row and a column.

    Kernels are computed from these on the image's device. Kornia's own are sent there at each call, which waits.
    """
    offsets = torch.arange(-reach, reach + 1, dtype=image.dtype, device=image.device)
    return offsets[None], offsets[:, None]


def _filtered(image: Tensor, kernel: Tensor) -> Tensor:
    """Each kernel's absolute taps sum to 8, as Sobel's do."""
    # The borders are repeated by hand, since torch 2.11 cannot compile the backward pass of replicate padding here.
    padded = torch.cat([image[..., :1], image, image[..., -1:]], dim=3)
    padded = torch.cat([padded[:, :, :1], padded, padded[:, :, -1:]], dim=2)
    return kornia.filters.filter2d(padded, kernel[None], padding="valid")


def gradients(image: Tensor) -> tuple[Tensor, Tensor]:
    """Sobel's d/dx and d/dy per channel, not divided by 8."""
    x, y = _offsets(image)
    return _filtered(image, x * (2 - y.abs())), _filtered(image, y * (2 - x.abs()))


def _magnitude(*responses: Tensor) -> Tensor:
    return torch.sqrt(sum((response.square() for response in responses[1:]), responses[0].square() + _EPSILON))


def sobel_edges(image: Tensor) -> Tensor:
    return _magnitude(*gradients(image))


def diagonal_edges(image: Tensor) -> Tensor:
    """The magnitude of Sobel turned by 45 degrees both ways."""
    x, y = _offsets(image)
    return _magnitude(_filtered(image, x - y), _filtered(image, x + y))


def corner_edges(image: Tensor) -> Tensor:
    """The magnitude of d2/dxdy."""
    x, y = _offsets(image)
    return _magnitude(_filtered(image, 2 * x * y))


def unsharp(image: Tensor, sigma: float = 1.0) -> Tensor:
    """A 5x5 unsharp mask, clamped to [0, 1]."""
    x, _ = _offsets(image, reach=2)
    taps = torch.exp(-(x**2) / (2 * sigma**2))
    blurred = kornia.filters.filter2d_separable(image, taps, taps, normalized=True)
    return (2 * image - blurred).clamp(0, 1)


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
    count, _, height, width = image.shape

    def ramp(length: int) -> Tensor:
        places = torch.arange(length, dtype=image.dtype, device=image.device)  # torch 2.10 cannot export linspace.
        return 2 * places / places[-1].clamp(min=1) - 1

    grid = torch.stack([ramp(width).expand(height, -1), ramp(height)[:, None].expand(-1, width)], dim=-1)
    return grid.permute(2, 0, 1).expand(count, -1, -1, -1)


def border_weights(height: int, width: int, kernel_size: int, device: torch.device | None = None) -> Tensor:
    """Kernel area over the number of its pixels that lie inside the image, as (H, W)."""
    reach = kernel_size // 2

    def inside(length: int) -> Tensor:
        position = torch.arange(length, device=device)
        return position.clamp(max=reach) + position.flip(0).clamp(max=reach) + 1

    return kernel_size**2 / (inside(height)[:, None] * inside(width))
