"""What the capsules of an SRCaps do with one image."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from srcaps_lib.models.capsules import CapsuleBlock, CapsuleConv, route
from srcaps_lib.models.network import Network
from srcaps_lib.workbook.crops import widened


@dataclass(frozen=True)
class CapsuleActivations:
    """The last capsule layer of a block."""

    lengths: Tensor  # (outputs, H, W), in [0, 1)
    couplings: Tensor  # (iterations, inputs, outputs, H, W), summing to 1 over outputs
    trained_iterations: int


@torch.no_grad()
def capsule_activations(
    model: nn.Module, image: Tensor, part: tuple[slice, slice] = (slice(0, None),) * 2, least_iterations: int = 3
) -> list[CapsuleActivations]:
    """One entry per capsule block, for `part` of an image (3, H, W), as it is when the whole image is run.

    Routing goes on to `least_iterations` for display only.
    """
    blocks = [module for module in model.modules() if isinstance(module, CapsuleBlock)]
    if not blocks or not isinstance(model, Network):
        return []
    found: list[CapsuleActivations] = []
    rows, columns = (slice(*axis.indices(length)[:2]) for axis, length in zip(part, image.shape[1:], strict=True))
    (_, rows, columns), (_, *inside) = widened((slice(None), rows, columns), model.reach or max(image.shape))
    inner = (..., *inside)
    device = next(model.parameters()).device
    crop, *guides = (whole[..., rows, columns].to(device) for whole in (image[None], *model.guides(image[None])))

    def record(layer: CapsuleConv, inputs: tuple[Tensor], output: Tensor) -> None:
        votes, iterations = layer.votes(inputs[0]), max(layer.routing_iterations, least_iterations)
        rounds = [route(votes, layer.bias, count + 1, layer.squash_constant)[1] for count in range(iterations)]
        couplings = torch.stack(rounds)[..., 0].movedim(2, -1)
        lengths = output[0].norm(dim=-1).permute(2, 0, 1)
        couplings = couplings.unflatten(-1, crop.shape[2:])
        found.append(CapsuleActivations(lengths[inner].cpu(), couplings[inner].cpu(), layer.routing_iterations))

    hooks = [block.layers[-1].register_forward_hook(record) for block in blocks]
    try:
        model(crop, guides) if guides else model(crop)
    finally:
        for hook in hooks:
            hook.remove()
    return found
