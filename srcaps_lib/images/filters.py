"""Edge maps, regions, sharpening and coordinates. Images are (N, C, H, W) in [0, 1]."""

import torch
from torch import Tensor
from torch.nn import functional

EDGE_THRESHOLD = 0.12
SMOOTH_THRESHOLD = 0.06
REGIONS = ("edge", "texture", "smooth")

_Y, _X = 2, 3  # Axes.
_EPSILON = 1e-6  # Keeps the gradient of a magnitude finite on flat patches.


def luminance(image: Tensor) -> Tensor:
    """The literature's Y (BT.601, studio range) divided by 255: (..., 3, H, W) to (..., 1, H, W)."""
    red, green, blue = image.split(1, dim=-3)
    return (16 + 65.481 * red + 128.553 * green + 24.966 * blue) / 255


def _padded(image: Tensor) -> Tensor:
    """With its border repeated. By hand, since torch 2.11 cannot compile the backward pass of replicate padding."""
    image = image.contiguous()  # With channels last, the work would go three values at a time.
    image = torch.cat([image[..., :1], image, image[..., -1:]], dim=3)
    return torch.cat([image[:, :, :1], image, image[:, :, -1:]], dim=2)


# With so few taps, shifted copies are several times as fast as a convolution. Each step takes off the padding.


def _difference(image: Tensor, axis: int) -> Tensor:
    """The taps -1, 0, 1."""
    length = image.shape[axis] - 2
    return image.narrow(axis, 2, length) - image.narrow(axis, 0, length)


def _sum(image: Tensor, axis: int, middle: int) -> Tensor:
    """The taps 1, `middle`, 1."""
    length = image.shape[axis] - 2
    return (image.narrow(axis, 0, length) + image.narrow(axis, 2, length)).add(
        image.narrow(axis, 1, length), alpha=middle
    )


def gradients(image: Tensor, middle: int = 2) -> tuple[Tensor, Tensor]:
    """Sobel's d/dx and d/dy per channel, not divided by 8. With a `middle` tap of 1 they are Prewitt's."""
    padded = _padded(image)
    return _sum(_difference(padded, _X), _Y, middle), _sum(_difference(padded, _Y), _X, middle)


def _magnitude(*responses: Tensor) -> Tensor:
    return torch.sqrt(sum((response.square() for response in responses[1:]), responses[0].square() + _EPSILON))


def sobel_edges(image: Tensor) -> Tensor:
    return _magnitude(*gradients(image))


def diagonal_edges(image: Tensor) -> Tensor:
    """The magnitude of Sobel turned by 45 degrees both ways. Those kernels are the difference and sum of Prewitt's."""
    along_x, along_y = gradients(image, middle=1)
    return _magnitude(along_x - along_y, along_x + along_y)


def corner_edges(image: Tensor) -> Tensor:
    """The magnitude of d2/dxdy. It is doubled, so that its absolute taps sum to 8, as Sobel's do."""
    return _magnitude(2 * _difference(_difference(_padded(image), _X), _Y))


def unsharp(image: Tensor, sigma: float = 1.0) -> Tensor:
    """A 5x5 unsharp mask, clamped to [0, 1]."""
    offsets = torch.arange(-2, 3, dtype=image.dtype, device=image.device)
    taps, channels = torch.exp(-(offsets**2) / (2 * sigma**2)), image.shape[1]
    kernel = (taps.outer(taps) / taps.sum() ** 2).expand(channels, 1, -1, -1)
    blurred = functional.conv2d(functional.pad(image, [2] * 4, mode="reflect"), kernel, groups=channels)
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
