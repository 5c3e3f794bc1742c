"""One zoom window across all methods."""

import math

import ipywidgets
from markupsafe import Markup

from srcaps_lib.metrics import flip, score
from srcaps_lib.metrics.scoring import flip_map
from srcaps_lib.report.html import blocks, colour_key, image_source, join
from srcaps_lib.report.views.pictures import REFERENCE
from srcaps_lib.report.widgets.bench import Bench
from srcaps_lib.report.widgets.controls import WIDE_LABEL
from srcaps_lib.report.widgets.panel import Panel
from srcaps_lib.report.widgets.wipe import Wipe
from srcaps_lib.workbook.crops import coloured, overview, widened


def zoom_panel(bench: Bench) -> Panel:
    show_flip = ipywidgets.Checkbox(False, description="FLIP maps", indent=False, style=WIDE_LABEL)

    def draw() -> Markup:
        window, (_, hr) = bench.window, bench.pair
        region, inside = widened(window, flip.REACH)
        tiles = [(image_source(overview(hr, window)), bench.image.value, ""), (image_source(hr[window]), REFERENCE, "")]
        for method in bench.methods.value:
            output = bench.output(method, bench.image.value)
            source = image_source(output[window])
            values = score(output[window], hr[window], 1, "rgb", ("psnr", "ssim"))
            detail = f"{values['psnr']:.2f} dB · SSIM {values['ssim']:.3f}"
            if math.isinf(values["psnr"]):
                detail = f"The same as {REFERENCE}"
            if show_flip.value:
                errors = flip_map(output[region], hr[region])[inside[1:]]
                source, detail = image_source(coloured(errors)), f"{detail} · FLIP {errors.mean():.3f}"
            tiles.append((source, method, detail))
        key = colour_key("FLIP 0", "1") if show_flip.value else ""
        caption = blocks.caption("Scores are the window's alone, in RGB.")
        return join(blocks.notes(bench.notes), blocks.gallery(tiles), key, caption)

    return Panel(bench, "Zoom", draw, [show_flip], header=bench.rows, below=[Wipe(bench)])
