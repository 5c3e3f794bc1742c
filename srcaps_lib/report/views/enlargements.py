"""The photos that were enlarged."""

from srcaps_lib.report.html import Section, blocks, image_source, join, section
from srcaps_lib.report.privacy import public_text
from srcaps_lib.upscale.photos import Enlargement


def enlarged_files(results: list[Enlargement]) -> Section:
    rows = [
        (r.source.name, r.output.name if r.output else blocks.badge("failed"), public_text(r.note)) for r in results
    ]
    return section("Files", blocks.table(("Input", "Output", "Note"), rows, numeric=False))


def before_and_after(results: list[Enlargement]) -> Section | None:
    parts = []
    for result in results:
        if result.preview:
            sources = dict(zip(("bicubic", "model"), map(image_source, result.preview), strict=True))
            parts.append(join(blocks.heading(result.source.name), blocks.wipe(sources, "bicubic", "model")))
    text = "The most detailed part of the first photos. Drag the slider."
    return section("Before and after", *parts, blocks.caption(text)) if parts else None
