"""A network's score on a built-in picture, which tells whether it restores anything at all."""

from functools import cache

import torch
from torch import Tensor, nn

from srcaps_lib.images import crop_to_multiple, downscale, read_image
from srcaps_lib.models.layers import Bicubic
from srcaps_lib.workbook.data.sources import built_in_photo
from srcaps_lib.workbook.networks.probing import device_of, evaluating
from srcaps_lib.workbook.networks.starting_weights import seeded

_SIDE, _BORDER = 40, 2  # In input pixels. In so small a picture, the padding would weigh too much.
_TOLERANCE = 1.0  # dB under bicubic, where a network that was trained for looks may score.


@cache
def _picture(scale: int) -> Tensor:
    side = _SIDE * scale
    part = read_image(built_in_photo("astronaut.png"))[None, :, 280 : 280 + side, 120 : 120 + side]
    return crop_to_multiple(part, scale)  # Beyond x4, the picture ends first.


@torch.no_grad()
def probe_psnr(network: nn.Module, scale: int) -> float:
    hr, cut = _picture(scale), _BORDER * scale
    with evaluating(network), seeded():
        errors = network(downscale(hr, scale).to(device_of(network))).clamp(0, 1).cpu() - hr
    return -10 * float(errors[..., cut:-cut, cut:-cut].square().mean().nan_to_num(1).log10())


def bicubic_probe_psnr(scale: int) -> float:
    return probe_psnr(Bicubic(scale), scale)


def probe_in_words(psnr: float, scale: int) -> str:
    return f"{psnr:.1f} dB on a built-in picture, where bicubic scores {bicubic_probe_psnr(scale):.1f}"


def restores(psnr: float, scale: int) -> bool:
    return psnr >= bicubic_probe_psnr(scale) - _TOLERANCE


def probe_verdict(psnr: float, scale: int) -> str:
    verdict = f"It scores {probe_in_words(psnr, scale)}."
    if not restores(psnr, scale):
        verdict += (
            " So it was trained for looks, or is untrained, or its code has a setting that the file does not record. "
            "Before you trust its results, compare one with that code's."
        )
    return verdict
