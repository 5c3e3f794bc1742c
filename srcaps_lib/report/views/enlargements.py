"""The photos that were enlarged."""

from collections.abc import Sequence
from pathlib import Path

from srcaps_lib.report.html import Section, blocks, image_source, join, section
from srcaps_lib.report.privacy import public_text
from srcaps_lib.upscale.photos import Enlargement


def count(results: list[Enlargement]) -> str:
    if not results:
        return "The network was exported. No source was given, so no picture was enlarged."
    done, skipped = sum(bool(result.output) for result in results), sum(result.is_skipped for result in results)
    text = f"{done} of {len(results) - skipped} pictures enlarged."
    return f"{text} Other files skipped: {skipped}." if skipped else text


def enlarged_files(results: list[Enlargement], destination: Path, notes: Sequence[str]) -> Section:
    rows = []
    for result in results:
        if result.output:
            outcome = result.output.relative_to(destination).as_posix()
        else:
            outcome = blocks.badge("skipped" if result.is_skipped else "failed")
        rows.append((result.name, outcome, public_text(result.note)))
    table = blocks.table(("Input", "Output", "Note"), rows, numeric=False)
    text = "\n".join([count(results), *notes, *(f"{name}: {note}" for name, _, note in rows if note)])
    return section("Files", blocks.paragraph(count(results)), blocks.notes(notes), table, text=text)


def before_and_after(results: list[Enlargement]) -> Section | None:
    parts = []
    for result in results:
        if result.preview:
            sources = dict(zip(("bicubic", "model"), map(image_source, result.preview), strict=True))
            parts.append(join(blocks.heading(result.name), blocks.wipe(sources, "bicubic", "model")))
    text = "The most detailed part of the first photos. Drag the slider."
    return section("Before and after", *parts, blocks.caption(text)) if parts else None
