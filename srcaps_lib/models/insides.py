"""What the capsules of an SRCaps do with one image."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from srcaps_lib.models.capsules import CapsuleBlock, CapsuleConv
from srcaps_lib.models.routing import route_directly


@dataclass(frozen=True)
class BlockInsides:
    """The last capsule layer of a block."""

    lengths: Tensor  # (outputs, H, W), in [0, 1)
    couplings: Tensor  # (iterations, inputs, outputs, H, W), summing to 1 over outputs
    trained_iterations: int


@torch.no_grad()
def look_inside(model: nn.Module, image: Tensor, least_iterations: int = 3) -> list[BlockInsides]:
    """One entry per capsule block, for an image (3, H, W). Routing goes on to `least_iterations` for display only."""
    found = []

    def record(layer: CapsuleConv, inputs: tuple[Tensor], output: Tensor) -> None:
        votes, iterations = layer.votes(inputs[0]), max(layer.routing_iterations, least_iterations)
        _, later = route_directly(votes, layer.bias, iterations, layer.squash_constant)
        couplings = torch.stack([torch.full_like(later[0], 1 / len(layer.bias)), *later])[..., 0].movedim(2, -1)
        lengths = output[0].norm(dim=-1).permute(2, 0, 1)
        found.append(
            BlockInsides(lengths.cpu(), couplings.unflatten(-1, image.shape[1:]).cpu(), layer.routing_iterations)
        )

    blocks = [module for module in model.modules() if isinstance(module, CapsuleBlock)]
    hooks = [block.layers[-1].register_forward_hook(record) for block in blocks]
    try:
        model(image[None].to(next(model.parameters(), image).device))
    finally:
        for hook in hooks:
            hook.remove()
    return found
