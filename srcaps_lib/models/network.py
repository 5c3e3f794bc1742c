"""The skeleton that the six networks share, and the places where variants attach to it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from srcaps_lib.images.filters import coordinates
from srcaps_lib.models.layers import Conv

SUPERVISION_WEIGHTS = (0.5, 0.5, 1.0)


def _precise_in_inference(image: Tensor) -> AbstractContextManager[Any]:
    """The head and the tail carry the image itself, and bf16 has only as many digits as an 8-bit pixel."""
    return nullcontext() if torch.is_grad_enabled() else torch.autocast(image.device.type, enabled=False)


class Network(nn.Module):
    """head, body, tail: an RGB batch (N, 3, H, W) in [0, 1] becomes (N, 3, sH, sW), not clamped.

    The tail is called with the blocks' outputs, the head's features and the input image.
    """

    sizes: ClassVar[dict[str, dict[str, Any]]] = {}  # Options for the short presets; the defaults are the paper's.
    tail_reads_every_block: ClassVar[bool] = False
    head: Conv
    body: nn.ModuleList
    tail: nn.Module

    def __init__(self, scale: int, reach: int | None) -> None:
        super().__init__()
        self.scale = scale
        self.reach = reach  # Input pixels on each side that can affect an output pixel; None if all can.
        self.before_head: nn.Module = nn.Identity()
        self.after_head: nn.Module = nn.Identity()
        self.before_body: nn.Module = nn.Identity()
        # Empty until a variant fills them.
        self.input_maps: list[Callable[[Tensor], Tensor]] = []
        self.map_convs = nn.ModuleList()
        self.coordinate_convs = nn.ModuleList()
        self.extra_tails = nn.ModuleList()

    def guides(self, image: Tensor) -> list[Tensor]:
        """The variants' extra channels. They depend on the whole image, so a tile takes a crop of them."""
        with torch.autocast(image.device.type, enabled=False):
            makers = [*self.input_maps, coordinates] if self.coordinate_convs else self.input_maps
            return [make(image) for make in makers]

    def forward(self, image: Tensor, guides: list[Tensor] | None = None) -> Tensor:
        blocks, head = self._features(image, self.guides(image) if guides is None else guides, keep=1)
        if torch.is_grad_enabled():
            return self.tail(blocks, head, image).to(image.dtype)
        with _precise_in_inference(image):
            return self.tail([block.to(image.dtype) for block in blocks], head, image)

    def supervised_outputs(self, image: Tensor) -> list[tuple[float, Tensor]]:
        """Every image that the loss looks at, with its weight. The last is the network's output."""
        if not self.extra_tails:
            return [(1.0, self(image))]
        blocks, head = self._features(image, self.guides(image), keep=len(SUPERVISION_WEIGHTS))
        tails, seen_blocks = [*self.extra_tails, self.tail], [blocks[:-2], blocks[:-1], blocks]
        outputs = [tail(seen, head, image).to(image.dtype) for tail, seen in zip(tails, seen_blocks, strict=True)]
        return list(zip(SUPERVISION_WEIGHTS, outputs, strict=True))

    def _features(self, image: Tensor, guides: list[Tensor], keep: int) -> tuple[list[Tensor], Tensor]:
        with _precise_in_inference(image):
            head = self.head(self.before_head(image))
        if head.shape[2:] != image.shape[2:]:  # SRCNN works at the output's size.
            guides = [functional.interpolate(guide, scale_factor=self.scale, mode="bilinear") for guide in guides]
        # A convolution over joined channels is the sum of one over each part.
        for conv, guide in zip(self.map_convs, guides, strict=False):
            head = head + conv(guide)
        head = self.after_head(head)
        features = self.before_body(head)
        if torch.is_autocast_enabled(image.device.type):
            features = features.to(torch.get_autocast_dtype(image.device.type))
        blocks: list[Tensor] = []
        for index, block in enumerate(self.body):
            if self.coordinate_convs:
                features = features + self.coordinate_convs[index](guides[-1])
            features = block(features)
            blocks.append(features)
            if len(blocks) > keep and not self.tail_reads_every_block:
                blocks.pop(0)  # Nothing will read it, and in a large image it takes much memory.
        return blocks, head

    def start_as_interpolator(self) -> None:
        """Set three channels so that the untrained network interpolates its input."""
        self.head.carry()
        self.tail.start_as_interpolator()  # type: ignore[operator]


def supervised_outputs(model: nn.Module, image: Tensor) -> list[tuple[float, Tensor]]:
    """Each image that the loss looks at, with its weight. For most networks that is just their output."""
    return model.supervised_outputs(image) if isinstance(model, Network) else [(1.0, model(image))]
