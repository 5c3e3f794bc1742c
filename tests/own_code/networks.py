"""Networks as users write them. None is built on ours."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional


def interpolated(image, scale):
    return functional.interpolate(image, scale_factor=scale, mode="bicubic")


class Plain(nn.Module):
    """It adds no interpolated input, so it cannot begin as an interpolator."""

    def __init__(self, upscale=4, width=6, extra=False):
        super().__init__()
        self.first = nn.Conv2d(3, width, 3, padding=1)
        self.extra = nn.Conv2d(width, width, 1) if extra else nn.Identity()
        self.last = nn.Conv2d(width, 3 * upscale**2, 3, padding=1)
        self.shuffle = nn.PixelShuffle(upscale)

    def forward(self, image):
        return self.shuffle(self.last(self.extra(self.first(image).tanh())))


class Correcting(Plain):
    def forward(self, image):
        return interpolated(image, self.shuffle.upscale_factor) + super().forward(image)


class StartedAgain(Plain):
    def __init__(self, upscale=4, extra=False):
        super().__init__(upscale, extra=extra)
        self.apply(lambda layer: isinstance(layer, nn.Conv2d) and nn.init.trunc_normal_(layer.weight, std=0.1))


class WeightNormed(Plain):
    def __init__(self, upscale=4, extra=False):
        super().__init__(upscale, extra=extra)
        for layer in (self.first, self.last):
            nn.utils.parametrizations.weight_norm(layer)


class WithDrawnParameters(Plain):
    def __init__(self, upscale=4, extra=False):
        super().__init__(upscale, extra=extra)
        self.unshared = nn.Parameter(torch.randn(5) + np.random.rand()) if extra else None
        self.register_buffer("projection", torch.randn(4))
        self.between = nn.Conv2d(3, 3, 1) if extra else nn.Identity()
        self.from_numpy = nn.Parameter(torch.tensor(np.random.randn(4), dtype=torch.float32))
        self.gain = nn.Parameter(torch.randn(1, 3, 1, 1))
        self.offset = nn.Parameter(torch.zeros(1))
        self.offset.data += np.random.rand()

    def forward(self, image):
        return super().forward(image * self.gain + self.offset)


class Dilated(Correcting):
    reach = 2  # It is really 13.

    def __init__(self, upscale=4):
        super().__init__(upscale)
        self.extra = nn.Conv2d(6, 6, 3, padding=11, dilation=11)


class Pooling(Correcting):
    reach = 2  # It really sees everything.

    def forward(self, image):
        return super().forward(image * image.mean((2, 3), keepdim=True).sigmoid())


class Viewing(Correcting):
    """view() refuses the channels-last layout."""

    def forward(self, image):
        features = self.first(image)
        return interpolated(image, 4) + self.shuffle(self.last(features.view(len(image), -1).view_as(features)))
