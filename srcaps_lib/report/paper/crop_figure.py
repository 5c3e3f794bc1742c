"""The figure that super-resolution papers have: a picture with a box, and each method's crop of it."""

import math
import textwrap

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

from srcaps_lib.report.figures import PLAIN_TEXT
from srcaps_lib.report.views.pictures import REFERENCE, Sample, crop_psnr

_TILE, _LINE = 1.15, 0.13  # Inches.
_MOST_IN_A_ROW = 5


def _show(axes: Axes, image: Tensor, caption: str, interpolation: str) -> None:
    axes.imshow(image.clamp(0, 1).permute(1, 2, 0).numpy(), interpolation=interpolation)
    axes.set_xlabel(caption, fontsize=7, labelpad=3)
    axes.set(xticks=[], yticks=[], frame_on=False)


def crop_figure(sample: Sample, protocol: str) -> Figure:
    hr = sample.reference[sample.window]
    tiles = [(hr, REFERENCE)]
    for arm, output in sample.outputs.items():
        crop = output[sample.window]
        name = textwrap.fill(arm, 18)
        tiles.append((crop, f"{name}\n{crop_psnr(crop, hr, protocol)}"))
    rows = max(math.ceil(len(tiles) / _MOST_IN_A_ROW), 2)
    columns = math.ceil(len(tiles) / rows)
    caption_height = 0.16 + _LINE * max(caption.count("\n") + 1 for _, caption in tiles)
    height = rows * (_TILE + caption_height)
    aspect = min(sample.whole.shape[2] / sample.whole.shape[1], 1.6)
    picture_width = aspect * (2 * _TILE + caption_height)

    with matplotlib.rc_context(PLAIN_TEXT):
        figure = Figure((picture_width + columns * (_TILE + 0.08) + 0.1, height), layout="constrained")
        grid = figure.add_gridspec(rows, 1 + columns, width_ratios=[picture_width, *[_TILE] * columns])
        overview = figure.add_subplot(grid[:2, 0])
        _show(overview, sample.whole, textwrap.fill(sample.name, round(15 * picture_width)), "auto")
        _, down, across = sample.place
        corner, side = (across.start - 0.5, down.start - 0.5), down.stop - down.start
        overview.add_patch(Rectangle(corner, side, side, fill=False, edgecolor="#e3120b", linewidth=1.5))
        for number, (image, caption) in enumerate(tiles):
            _show(figure.add_subplot(grid[number // columns, 1 + number % columns]), image, caption, "nearest")
    return figure
