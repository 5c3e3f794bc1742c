"""The mechanisms that have a number to turn."""

from functools import cache, lru_cache

import torch
from markupsafe import Markup

from srcaps_lib.images import filters
from srcaps_lib.losses.adaptive import rho
from srcaps_lib.report import figures
from srcaps_lib.report.html import blocks, colour_key, image_source, join, plots
from srcaps_lib.report.views.mechanisms import region_picture
from srcaps_lib.report.widgets.bench import Bench
from srcaps_lib.report.widgets.controls import slider
from srcaps_lib.report.widgets.panel import Panel
from srcaps_lib.workbook.crops import coloured
from srcaps_lib.workbook.studies.designs import BICUBIC

_SHOWN_SCALE = 0.02  # About the size of a trained network's residuals.


def region_panel(bench: Bench) -> Panel:
    edge = slider("Edge above", filters.EDGE_THRESHOLD, 0.01, 0.6, 0.01)
    smooth = slider("Smooth below", filters.SMOOTH_THRESHOLD, 0.01, 0.6, 0.01)

    @lru_cache(4)
    def strengths(image: str) -> torch.Tensor:
        return filters.edge_strength(bench.pairs[image]()[1][None])[0]

    def draw() -> Markup:
        hr, whole = bench.pair[1], strengths(bench.image.value)
        shown = whole[bench.window][None]
        masks = filters.regions_by_strength(shown, shown, whole.max(), edge.value, smooth.value)[0]
        shares = ", ".join(f"{name} {mask.mean():.0%}" for name, mask in zip(filters.REGIONS, masks, strict=True))
        tiles = [(hr[bench.window], "HR", ""), (region_picture(masks[None]), "Edge orange, texture blue", shares)]
        return blocks.gallery([(image_source(image), *text) for image, *text in tiles])

    return Panel(bench, "Regions", draw, [edge, smooth])


def unsharp_panel(bench: Bench) -> Panel:
    sigma = slider("Sigma", 1.0, 0.3, 3.0, 0.1)

    def draw() -> Markup:
        hr = bench.pair[1][bench.window]
        sharp = filters.unsharp(hr[None], sigma.value)[0]
        tiles = [(hr, "HR"), (sharp, "Sharpened target"), (0.5 + 4 * (sharp - hr), "Their difference, times 4")]
        return blocks.gallery([(image_source(image), title, "") for image, title in tiles])

    return Panel(bench, "Unsharp mask", draw, [sigma])


def alpha_panel(bench: Bench) -> Panel:
    alpha = slider("Alpha", 1.0, 0.05, 1.95, 0.05)

    @cache
    def plot(value: float) -> Markup:
        axis = torch.linspace(-6, 6, 121)
        curves = {f"alpha {value:.2f}": rho(axis, torch.tensor(value), 1.0), "L2": axis**2 / 2, "L1": axis.abs()}
        return plots([figures.loss_shape(axis, curves)], "panels")

    def draw() -> Markup:
        hr, shape = bench.pair[1], torch.tensor(alpha.value)
        residual = (hr[bench.window] - bench.output(BICUBIC, bench.image.value)[bench.window]).requires_grad_()
        pull = torch.autograd.grad(rho(residual, shape, _SHOWN_SCALE).sum(), residual)[0].abs().mean(0)
        tiles = [
            (hr[bench.window], "HR", ""),
            (coloured(pull / pull.max().clamp(min=1e-6)), "Each pixel's pull", "on bicubic"),
        ]
        gallery = blocks.gallery([(image_source(image), *text) for image, *text in tiles])
        return join(gallery, colour_key("No pull", "the strongest"), plot(alpha.value))

    return Panel(bench, "The adaptive loss's alpha", draw, [alpha])
