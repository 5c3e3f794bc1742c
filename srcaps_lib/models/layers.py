"""The convolution that every network here is made of, and the small layers that several share."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from srcaps_lib.images import bicubic
from srcaps_lib.images.filters import border_weights

COLOURS = 3
DIV2K_MEAN = (0.4488, 0.4371, 0.4040)


def is_made_of(module: nn.Module, *kinds: type) -> bool:
    """Whether it has only layers of exactly these kinds, and nothing was hooked into them or put in their place."""
    for part in module.modules():
        has_hooks = part._forward_hooks or part._forward_pre_hooks or part._backward_hooks or part._backward_pre_hooks
        if type(part) not in kinds or has_hooks or "forward" in part.__dict__:
            return False
    return True


class Conv(nn.Conv2d):
    """A convolution with "same" zero padding, which the `partial_conv` variant switches to partial padding."""

    def __init__(self, inputs: int, outputs: int, kernel_size: int = 3, bias: bool = True) -> None:
        super().__init__(inputs, outputs, kernel_size, padding=kernel_size // 2, bias=bias)
        self.partial = False
        # Leading outputs that carry the image itself. Partial padding would brighten them at the border.
        self.carriers = 0

    def forward(self, input: Tensor) -> Tensor:
        if not self.partial:
            return super().forward(input)
        output = self._conv_forward(input, self.weight, None)
        weights = border_weights(input.shape[2], input.shape[3], self.kernel_size[0], input.device)
        rescaled = torch.arange(self.out_channels, device=input.device) >= self.carriers
        weights = torch.where(rescaled, weights.unsqueeze(-1), 1).permute(2, 0, 1)
        output = output * weights.to(output.dtype)
        return output if self.bias is None else output + self.bias.to(output.dtype)[:, None, None]

    @torch.no_grad()
    def clear(self, outputs: int | None = None) -> "Conv":
        """Zero the first `outputs` output channels, or all of them."""
        self.weight[:outputs] = 0
        if self.bias is not None:
            self.bias[:outputs] = 0
        return self

    @torch.no_grad()
    def carry(self, kernels: Tensor | None = None) -> None:
        """Make the first outputs copies of the first three inputs, one per colour and (k, k) kernel in `kernels`."""
        if kernels is None:
            size = self.kernel_size[0]
            kernels = torch.zeros(1, size, size)
            kernels[0, size // 2, size // 2] = 1
        self.carriers = COLOURS * len(kernels)
        self.clear(self.carriers)
        for colour in range(COLOURS):
            self.weight[colour * len(kernels) : (colour + 1) * len(kernels), colour] = kernels


class Bicubic(nn.Module):
    """Interpolation as a network without parameters."""

    reach = 2

    def __init__(self, scale: int) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, image: Tensor) -> Tensor:
        return bicubic(image, self.scale)


class MeanShift(nn.Module):
    """Adds `sign` times a mean colour, by default DIV2K's."""

    shift: Tensor

    def __init__(self, sign: int, mean: Sequence[float] = ()) -> None:
        super().__init__()
        self.register_buffer("shift", sign * torch.tensor(mean or DIV2K_MEAN).view(1, COLOURS, 1, 1), persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        return image + self.shift


class Residual(nn.Sequential):
    """x + scale * layers(x)."""

    def __init__(self, *layers: nn.Module, scale: float = 1.0) -> None:
        super().__init__(*layers)
        self.scale = scale

    def forward(self, input: Tensor) -> Tensor:
        return torch.add(input, super().forward(input), alpha=self.scale)
