"""A moving average of a network's weights. torch's AveragedModel makes the host wait for a GPU at every step."""

import torch
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from srcaps_lib.models.building import Weights

_PREFIX = "module."  # Checkpoints have AveragedModel's names.


class Average:
    def __init__(self, network: nn.Module, decay: float) -> None:
        """`network` will hold the average. It is built like the one that trains, and is on the same device."""
        self.network, self.decay = network, decay

    @torch.no_grad()
    def update(self, trained: nn.Module, is_first: bool) -> None:
        averaged, newest = [], []
        for ours, theirs in zip(self.network.parameters(), trained.parameters(), strict=True):
            if is_first or not ours.is_floating_point():
                ours.copy_(theirs)
            else:
                averaged.append(ours)
                newest.append(theirs)
        if averaged:
            get_ema_multi_avg_fn(self.decay)(averaged, newest, None)
        for our_buffer, their_buffer in zip(self.network.buffers(), trained.buffers(), strict=True):
            our_buffer.copy_(their_buffer)

    def state_dict(self) -> Weights:
        return self.network.state_dict(prefix=_PREFIX)

    def load_state_dict(self, state: Weights) -> None:
        own = {name.removeprefix(_PREFIX): value for name, value in state.items() if name.startswith(_PREFIX)}
        self.network.load_state_dict(own)
