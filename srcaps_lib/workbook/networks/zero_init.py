"""The interpolating start of a network that adds its result to an interpolated input: that result begins as zero."""

import torch
from torch import Tensor, nn

from srcaps_lib.images import bicubic
from srcaps_lib.workbook.networks.probing import is_same_output, pictures
from srcaps_lib.workbook.networks.starting_weights import seeded

_LAST_LAYERS = 6
_LUCK = 1.05  # A small random result may happen to correct the network's own kind of interpolation.


def layers_to_zero(network: nn.Module, side: int, scale: int) -> list[str]:
    """The names of those last layers whose random results spoil the interpolation. This spoils `network`."""
    image = pictures(side)
    interpolated = bicubic(image, scale)
    network.eval()

    zeroed = []
    output = _output(network, image)
    if getattr(output, "shape", None) != interpolated.shape:
        return []  # The rehearsal says what is wrong.
    for name in _in_order_of_use(network, image)[::-1][:_LAST_LAYERS]:
        layer = network.get_submodule(name)
        before = {key: value.clone() for key, value in layer.state_dict().items()}
        set_to_zero(layer)
        without = _output(network, image)
        # A layer that has no effect yet must keep its weights, or the zero that follows it could never learn.
        had_effect = not is_same_output(without, output)
        is_no_worse = (without - interpolated).norm() <= _LUCK * (output - interpolated).norm()
        if had_effect and is_no_worse and _can_learn(layer, without):
            zeroed.append(name)
            output = without
        else:
            layer.load_state_dict(before)
    return zeroed


@torch.no_grad()
def set_to_zero(layer: nn.Module) -> None:
    for weights in layer.parameters():
        weights.zero_()


def _output(network: nn.Module, image: Tensor) -> Tensor:
    with seeded(), torch.enable_grad():
        return network(image.clone())


def _in_order_of_use(network: nn.Module, image: Tensor) -> list[str]:
    used: list[str] = []
    hooks = [
        layer.register_forward_hook(lambda *_, name=name: used.append(name))  # type: ignore[misc]
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear)
    ]
    _output(network, image)
    for hook in hooks:
        hook.remove()
    return used


def _can_learn(layer: nn.Module, output: Tensor) -> bool:
    """A frozen layer cannot, and neither can a zero before a ReLU."""
    weights = list(layer.parameters())
    if not (output.requires_grad and all(each.requires_grad for each in weights)):
        return False
    gradients = torch.autograd.grad(output.sum(), weights, materialize_grads=True)
    return any(gradient.any() for gradient in gradients)
