"""SRCaps exactly as the method is written, with no thought for speed: the reference for tests and benchmarks."""

import torch
from torch import Tensor
from torch.nn import functional

from srcaps_lib.models.capsules import CapsuleBlock, CapsuleConv, squash
from srcaps_lib.models.srcaps import SRCaps


def plain_capsule_conv(layer: CapsuleConv, capsules: Tensor) -> Tensor:
    """(N, inputs, F, H, W) to (N, outputs, F, H, W)."""
    count, inputs, atoms, height, width = capsules.shape
    votes = layer.conv(capsules.flatten(0, 1)).view(count, inputs, -1, atoms, height, width)
    logits = torch.zeros_like(votes[:, :, :, :1])
    for iteration in range(layer.routing_iterations):
        total = (logits.softmax(2) * votes).sum(1) + layer.bias[:, :, None, None]
        outputs = squash(total.movedim(2, -1), layer.squash_constant).movedim(-1, 2)
        if iteration + 1 < layer.routing_iterations:
            logits = logits + (votes * outputs.unsqueeze(1)).sum(3, keepdim=True)
    return outputs


def plain_block(block: CapsuleBlock, features: Tensor) -> Tensor:
    capsules, results = features.unsqueeze(1), []
    for layer in block.layers:
        capsules = capsules + plain_capsule_conv(layer, capsules).relu()  # type: ignore[arg-type]
        results.append(capsules.flatten(1, 2))
    return features + block.residual_scale * block.fuse(torch.cat(results, dim=1))


def plain_srcaps(model: SRCaps, image: Tensor) -> Tensor:
    """What `model(image)` must equal, from the same weights."""
    features = head = model.head(image).relu()
    for block in model.body:
        features = plain_block(block, features)  # type: ignore[arg-type]
    features = model.get_submodule("tail.conv")(features) + head
    for step in model.get_submodule("tail.upnet.steps").children():
        features = functional.pixel_shuffle(step(features), 3 if model.scale == 3 else 2)
    return model.get_submodule("tail.upnet.to_rgb")(features)
