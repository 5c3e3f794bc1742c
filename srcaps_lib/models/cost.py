"""What a network costs."""

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from srcaps_lib.models.upnet import layer_by_layer

_PROBE_SIDE = 16


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)


def multiply_adds_per_pixel(model: nn.Module) -> int:
    """The multiply-adds of convolutions and matrix products for each input pixel. Routing has none of either."""
    was_training = model.training
    device = next(model.parameters(), torch.empty(0)).device
    with FlopCounterMode(display=False) as counter, torch.no_grad(), layer_by_layer(model):
        model.eval()(torch.zeros(1, 3, _PROBE_SIDE, _PROBE_SIDE, device=device))
    model.train(was_training)
    return counter.get_total_flops() // (2 * _PROBE_SIDE**2)
