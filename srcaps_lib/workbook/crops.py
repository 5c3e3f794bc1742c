"""Choosing where to zoom in, and colouring maps."""

import matplotlib
import torch
from torch import Tensor
from torch.nn import functional

from srcaps_lib.images.resizing import resize

Window = tuple[slice, slice, slice]


def busiest_window(detail: Tensor, side: int) -> Window:
    """The square of (C, H, W) in which `detail` is largest, as an index into such images."""
    side = min(side, *detail.shape[1:])
    stride = max(side // 4, 1)
    sums = functional.avg_pool2d(detail.abs().mean(0, keepdim=True), side, stride)[0]
    top, left = (stride * int(index) for index in torch.unravel_index(sums.argmax(), sums.shape))
    return slice(None), slice(top, top + side), slice(left, left + side)


def widened(window: Window, margin: int) -> tuple[Window, Window]:
    """`window` with a margin, and its own place inside that."""
    outer = [slice(max(axis.start - margin, 0), axis.stop + margin) for axis in window[1:]]
    inner = [slice(a.start - o.start, a.stop - o.start) for a, o in zip(window[1:], outer, strict=True)]
    return (window[0], outer[0], outer[1]), (window[0], inner[0], inner[1])


def overview(image: Tensor, window: Window | None = None, side: int = 200) -> Tensor:
    """A square thumbnail with the window marked."""
    ratio = side / max(image.shape[1:])
    height, width = (max(round(length * ratio), 1) for length in image.shape[1:])
    small = resize(image, height, width)
    if window:
        top, bottom, left, right = (round(end * ratio) for axis in window[1:] for end in (axis.start, axis.stop))
        inside = small[:, top:bottom, left:right].clone()
        small[:, max(top - 2, 0) : bottom + 2, max(left - 2, 0) : right + 2] = torch.tensor([1, 0.8, 0])[:, None, None]
        small[:, top:bottom, left:right] = inside
    above, beside = (side - height) // 2, (side - width) // 2
    return functional.pad(small, (beside, side - width - beside, above, side - height - above), value=0.95)


def coloured(values: Tensor, colours: str = "magma") -> Tensor:
    """(H, W) in [0, 1] to RGB."""
    return torch.from_numpy(matplotlib.colormaps[colours](values.detach().float().numpy())[..., :3]).permute(2, 0, 1)


def heat(values: Tensor) -> Tensor:
    """(H, W) from 0 up to RGB. The few largest values saturate, or they would leave the rest black."""
    return coloured(values / values.quantile(0.995).clamp(min=1e-12))
