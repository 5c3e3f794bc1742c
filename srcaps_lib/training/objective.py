"""From a batch of patches to the loss's terms."""

import torch
from torch import Tensor, nn

from srcaps_lib.augmentations import Augmentation
from srcaps_lib.base.randomness import seed_for, seed_generators
from srcaps_lib.losses import WeightedSum
from srcaps_lib.models.network import supervised_outputs


class Objective(nn.Module):
    """The network and its loss as one module, so that DDP and checkpoints cover the loss's parameters too."""

    def __init__(self, model: nn.Module, loss: WeightedSum, augmentation: Augmentation | None = None) -> None:
        super().__init__()
        self.model, self.loss, self.augmentation = model, loss, augmentation
        self.layout = torch.channels_last

    def forward(self, lr: Tensor, hr: Tensor, progress: float = 0.0, seed: int | None = None) -> dict[str, Tensor]:
        """The patches are uint8, since Fabric would round floats to bf16 on the way in.

        With a seed, the network and the loss each draw from a stream of their own, whatever the parts before drew.
        """
        lr, hr = lr.float() / 255, hr.float() / 255
        if self.augmentation:
            lr, hr = self.augmentation(lr, hr, progress)
        if seed is not None:
            seed_generators(seed_for(seed, "network"))
        # A copy, since a network may change its input.
        *early_outputs, (_, output) = supervised_outputs(self.model, lr.clone(memory_format=self.layout))
        if seed is not None:
            seed_generators(seed_for(seed, "loss"))
        terms = self.loss.terms(output, hr, lr, progress)
        for number, (weight, early) in enumerate(early_outputs, start=1):
            terms[f"early_output_{number}"] = weight * self.loss(early, hr, lr, progress)
        return terms
