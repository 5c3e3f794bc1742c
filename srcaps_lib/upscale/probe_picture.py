"""A network's score on a built-in picture, which tells whether it restores anything at all."""

from collections.abc import Callable
from functools import cache
from itertools import product

import torch
from torch import Tensor, nn

from srcaps_lib.images import downscale, read_image
from srcaps_lib.images.resizing import crop_to_multiple
from srcaps_lib.models.layers import Bicubic
from srcaps_lib.models.variants import pixel_range
from srcaps_lib.workbook.data.sources import built_in_photo
from srcaps_lib.workbook.networks.probing import check_output, copy_of, device_of, evaluating
from srcaps_lib.workbook.networks.starting_weights import seeded

_SIDE, _BORDER = 40, 2  # In input pixels. In so small a picture, the padding would weigh too much.
_TOLERANCE = 1.0  # dB under bicubic, where a network that was trained for looks may score.

_CLEAR_GAIN = 0.25  # dB
_FAR_BETTER = 6.0  # dB. A network that was trained for looks may stay under bicubic when it is read rightly.

Reading = tuple[int, bool]  # The value of white, and whether the mean is subtracted.


@cache
def _picture(scale: int) -> Tensor:
    side = _SIDE * scale
    part = read_image(built_in_photo("astronaut.png"))[None, :, 280 : 280 + side, 120 : 120 + side]
    return crop_to_multiple(part, scale)  # Beyond x4, the picture ends first.


@torch.no_grad()
def probe_psnr(network: nn.Module, scale: int) -> float:
    hr, cut = _picture(scale), _BORDER * scale
    with evaluating(network), seeded():
        lr = downscale(hr, scale).to(device_of(network))
        output = network(lr.clone())
    check_output(output, lr, scale, type(network).__name__)
    errors = output.clamp(0, 1).cpu() - hr
    return -10 * float(errors[..., cut:-cut, cut:-cut].square().mean().nan_to_num(1).log10())


def bicubic_probe_psnr(scale: int) -> float:
    return probe_psnr(Bicubic(scale), scale)


def probe_in_words(psnr: float, scale: int) -> str:
    return f"{psnr:.1f} dB PSNR (RGB) on a built-in picture, where bicubic scores {bicubic_probe_psnr(scale):.1f}"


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


def try_pixel_ranges(
    network: nn.Module, scale: int, read_as: Callable[..., None] = pixel_range, has_a_range: bool = False
) -> tuple[Reading | None, str]:
    """Changes `network` by `read_as` if another range clearly restores more. Returns that, and a note on its score.

    `has_a_range` says that it is known to scale its pixels somehow, so that even a poor best reading is the right one.
    """

    def psnr_with(reading: Reading | None) -> float:
        tried = copy_of(network)  # Also as it is, since SPAN rewrites some weights as it runs.
        if reading:
            read_as(tried, *reading)
        return probe_psnr(tried, scale)

    as_it_is = psnr_with(None)
    scores = {reading: psnr_with(reading) for reading in product((255, 1), (False, True))}
    white, is_shifted = best = max(scores, key=scores.__getitem__)
    is_better = scores[best] > max(as_it_is, bicubic_probe_psnr(scale)) + _CLEAR_GAIN
    if has_a_range and not restores(as_it_is, scale):
        is_better = restores(scores[best], scale) or scores[best] > as_it_is + _FAR_BETTER
    if not is_better:
        return None, probe_verdict(as_it_is, scale)
    read_as(network, *best)
    return best, (
        f"It gets pixels up to {white}, with {'a' if is_shifted else 'no'} mean shift. Nothing records these, and they "
        f"did best. {probe_verdict(scores[best], scale)}"
    )
