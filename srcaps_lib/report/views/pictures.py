"""The outputs themselves: crops, error maps and a wipe."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from torch import Tensor

from srcaps_lib.images import bicubic
from srcaps_lib.metrics import score
from srcaps_lib.metrics.scoring import flip_map
from srcaps_lib.report.html import Section, blocks, colour_key, image_source, section
from srcaps_lib.report.wording import has_intervals
from srcaps_lib.workbook.crops import Window, busiest_window, coloured, overview, widened
from srcaps_lib.workbook.studies.crop_choice import USUAL_SIDE, Crop
from srcaps_lib.workbook.studies.designs import BICUBIC
from srcaps_lib.workbook.studies.results import Results

REFERENCE = "HR"
_CONTEXT = 40


@dataclass(frozen=True)
class Sample:
    """A region of one test image under every method. The crop is `window` inside it, and `place` in the whole."""

    name: str
    whole: Tensor
    place: Window
    reference: Tensor
    outputs: dict[str, Tensor]  # By the names that a reader sees.
    window: Window


_SAMPLES: WeakKeyDictionary[Results, list[Sample]] = WeakKeyDictionary()


def samples(results: Results) -> list[Sample]:
    """The user's choice, or else the first test images where bicubic errs most. That favours no arm."""
    if results not in _SAMPLES:
        count = 3 if len(results.arms) <= 8 else 1
        usual = [Crop(images, entry) for images in results.tests[:1] for entry in images.entries[:count]]
        _SAMPLES[results] = [_sample(results, crop) for crop in ([results.crop] if results.crop else usual)]
    return _SAMPLES[results]


def _sample(results: Results, crop: Crop) -> Sample:
    lr, hr = crop.images.pair(crop.entry)
    place = crop.window or busiest_window(hr - bicubic(lr, crop.images.scale), USUAL_SIDE)
    region, inside = widened(place, _CONTEXT)
    outputs = {
        results.name(arm): method(crop.images, crop.entry)[region].clone() for arm, method in results.methods.items()
    }
    return Sample(crop.entry.name, hr, place, hr[region].clone(), outputs, inside)


def crop_psnr(output: Tensor, reference: Tensor, protocol: str) -> str:
    return f"{score(output, reference, 1, protocol, ['psnr'])['psnr']:.2f} dB ({protocol.upper()})"


def crops(results: Results) -> Section | None:
    rows = []
    for sample in samples(results):
        hr = sample.reference[sample.window]
        cut = {arm: output[sample.window] for arm, output in sample.outputs.items()}
        tiles = [
            (image_source(overview(sample.whole, sample.place)), sample.name, ""),
            (image_source(hr), REFERENCE, ""),
        ]
        tiles += [(image_source(sr), arm, crop_psnr(sr, hr, results.primary[1])) for arm, sr in cut.items()]
        rows.append(blocks.gallery(tiles))
    text = "Each crop has its own PSNR." + (" An arm shows its first seed." if has_intervals(results) else "")
    if not results.crop:
        text += " These are the first test images, where bicubic errs most. The setting crop chooses another place."
    return section("Crops", *rows, blocks.caption(text)) if rows else None


def flip_maps(results: Results) -> Section | None:
    rows = []
    for sample in samples(results):
        tiles = [(image_source(sample.reference[sample.window]), REFERENCE, sample.name)]
        for arm, output in sample.outputs.items():
            errors = flip_map(output, sample.reference)[sample.window[1:]]
            tiles.append((image_source(coloured(errors)), arm, f"mean {errors.mean():.3f}"))
        rows.append(blocks.gallery(tiles))
    text = "The error that a viewer would notice when flipping between output and HR."
    return section("FLIP error maps", *rows, colour_key("FLIP 0", "1"), blocks.caption(text)) if rows else None


def wipe(results: Results) -> Section | None:
    for sample in samples(results)[:1]:
        sources = {
            name: image_source(image) for name, image in ({REFERENCE: sample.reference} | sample.outputs).items()
        }
        right = list(results.methods)[-1]
        others = (results.name(arm) for arm in (results.controls.get(right, BICUBIC), BICUBIC) if arm != right)
        left, right = next((name for name in others if name in sources), REFERENCE), results.name(right)
        return section("Wipe", blocks.wipe(sources, left, right), blocks.caption(f"{sample.name}. Drag the slider."))
    return None
