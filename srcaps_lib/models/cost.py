"""What a network costs."""

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from srcaps_lib.models.probing import device_of, evaluating


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)


def multiply_adds_per_pixel(model: nn.Module, side: int = 16) -> int:
    """The multiply-adds of convolutions and matrix products for each input pixel. Routing has none of either."""
    with FlopCounterMode(display=False) as counter, torch.no_grad(), evaluating(model):
        model(torch.zeros(1, 3, side, side, device=device_of(model)))
    return counter.get_total_flops() // (2 * side**2)
