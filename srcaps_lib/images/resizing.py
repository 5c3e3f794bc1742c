"""Bicubic resizing, as the benchmarks do it."""

from torch import Tensor
from torch.nn import functional


def quantize(image: Tensor) -> Tensor:
    """The values that an 8-bit file of this image would hold."""
    return image.clamp(0, 1).mul(255).round().div(255)


def resize(image: Tensor, height: int, width: int) -> Tensor:
    """Antialiased bicubic resizing of (C, H, W) or (N, C, H, W), not clamped."""
    batch = image if image.ndim == 4 else image[None]
    resized = functional.interpolate(batch, (height, width), mode="bicubic", antialias=True)
    return resized if image.ndim == 4 else resized[0]


def bicubic(image: Tensor, scale: int) -> Tensor:
    return resize(image, image.shape[-2] * scale, image.shape[-1] * scale)


def crop_to_multiple(image: Tensor, scale: int) -> Tensor:
    return image[..., : image.shape[-2] // scale * scale, : image.shape[-1] // scale * scale]


def downscale(image: Tensor, scale: int) -> Tensor:
    """The 8-bit low-resolution version of an image, as the benchmarks make it."""
    return quantize(resize(crop_to_multiple(image, scale), image.shape[-2] // scale, image.shape[-1] // scale))
