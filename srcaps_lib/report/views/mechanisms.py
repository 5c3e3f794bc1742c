"""A picture of what each chosen loss or variant looks at."""

from collections.abc import Callable

import torch
from torch import Tensor

from srcaps_lib.experiments.study import Study
from srcaps_lib.images import bicubic, downscale, filters
from srcaps_lib.images.crops import busiest_window, coloured
from srcaps_lib.images.ssim import ssim_maps
from srcaps_lib.losses import loss_terms
from srcaps_lib.losses.wavelet import WaveletYUV
from srcaps_lib.models import variant_names
from srcaps_lib.report.html import Place, Section, blocks, image_source, section

_SIDE = 120
_REGION_COLOURS = torch.tensor([[0.87, 0.56, 0.02], [0.0, 0.45, 0.70], [0.93, 0.94, 0.96]])


def region_picture(masks: Tensor) -> Tensor:
    """(1, 3, H, W) masks to RGB: edges orange, texture blue, smooth pale."""
    return torch.einsum("rhw,rc->chw", masks[0], _REGION_COLOURS)


def _heat(values: Tensor, colours: str = "magma") -> Tensor:
    return coloured(values[0].mean(0) / values[0].mean(0).max().clamp(min=1e-6), colours)


def _coordinates(hr: Tensor, lr: Tensor) -> Tensor:
    return torch.cat([(filters.coordinates(lr)[0] + 1) / 2, torch.full_like(lr[0, :1], 0.5)])


def _enlarged(hr: Tensor, lr: Tensor) -> Tensor:
    return bicubic(lr, hr.shape[2] // lr.shape[2])


# The losses and variants that use a mechanism, its name and explanation, and its picture from (HR, LR) batches.
_MECHANISMS: tuple[tuple[set[str], str, str, Callable[[Tensor, Tensor], Tensor]], ...] = (
    ({"sobel_l1"}, "Sobel edges of HR", "what sobel_l1 asks for", lambda hr, lr: _heat(filters.sobel_edges(hr))),
    (
        {"sobel_l1"},
        "Sobel edges of bicubic",
        "blur weakens them",
        lambda hr, lr: coloured(
            filters.sobel_edges(_enlarged(hr, lr))[0].mean(0) / filters.sobel_edges(hr).mean(1).max()
        ),
    ),
    ({"diagonal_l1"}, "Diagonal edges", "Sobel turned by 45°", lambda hr, lr: _heat(filters.diagonal_edges(hr))),
    ({"corner_l1"}, "Corners", "the mixed derivative", lambda hr, lr: _heat(filters.corner_edges(hr))),
    ({"unsharp_l1"}, "Sharpened target", "unsharp mask of HR", lambda hr, lr: filters.unsharp(hr)[0]),
    (
        {"three_psnr", "three_ssim"},
        "Regions",
        "edge orange, texture blue, smooth pale",
        lambda hr, lr: region_picture(filters.region_masks(hr)),
    ),
    (
        {"ssim", "ms_ssim", "three_ssim"},
        "1 - SSIM",
        "of bicubic against HR",
        lambda hr, lr: _heat(1 - ssim_maps(_enlarged(hr, lr), hr)[0]),
    ),
    (
        {"adaptive"},
        "Wavelet residual",
        "each coefficient learns its own loss",
        lambda hr, lr: _heat(WaveletYUV(hr.shape[2])(hr - _enlarged(hr, lr)).abs().sqrt()),
    ),
    (
        {"partial_conv"},
        "Border weights",
        "1 inside, 1.5 on sides, 2.25 in corners",
        lambda hr, lr: coloured((filters.border_weights(12, 12, 3) - 1) / 1.25, "viridis"),
    ),
    ({"coordconv"}, "Coordinates", "x in red, y in green", _coordinates),
    (
        {"edge_input"},
        "Input edges",
        "the extra channel",
        lambda hr, lr: _heat(filters.sobel_edges(filters.luminance(lr))),
    ),
    (
        {"region_input"},
        "Input regions",
        "the three extra channels",
        lambda hr, lr: region_picture(filters.region_masks(lr)),
    ),
    (
        {"interpolation_skip"},
        "HR less bicubic",
        "all that is left to learn",
        lambda hr, lr: (hr - _enlarged(hr, lr))[0] * 2 + 0.5,
    ),
)
_IN_WORDS = {
    "multi_scale": "multi_scale: the last three blocks each make an image, and their losses weigh 0.5, 0.5 and 1.",
    "uniform_routing": "uniform_routing: one routing iteration, so every input capsule feeds all outputs equally.",
    "no_capsules": "no_capsules: plain convolutions in the same blocks, with about as many parameters.",
}


def mechanisms(study: Study) -> Section:
    recipes, images = study.recipes.values(), study.data.train
    chosen = {name for recipe in recipes for name in (*loss_terms(recipe.loss), *variant_names(recipe.variant))}
    _, whole = images.pair(images.entries[0])
    side = min(_SIDE, *whole.shape[1:])
    hr = whole[busiest_window(filters.sobel_edges(whole[None])[0], side)][None]
    lr = downscale(hr, images.scale)
    tiles = [(hr[0], "HR patch", images.entries[0].name), (lr[0], "Its LR input", f"{images.scale} times smaller")]
    tiles += [(draw(hr, lr), title, detail) for users, title, detail, draw in _MECHANISMS if users & chosen]
    return section(
        "Mechanisms",
        blocks.gallery([(image_source(image), title, detail) for image, title, detail in tiles]),
        *(blocks.caption(text) for name, text in _IN_WORDS.items() if name in chosen),
        place=Place.BACKGROUND,
    )
