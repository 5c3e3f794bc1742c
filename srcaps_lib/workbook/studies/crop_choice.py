"""The place in a test picture that the user wants to show."""

import re
from dataclasses import dataclass

from srcaps_lib.errors import SettingsError, choose
from srcaps_lib.workbook.crops import Window
from srcaps_lib.workbook.data.cache import Entry, ImageSet

USUAL_SIDE = 72


@dataclass(frozen=True)
class Crop:
    images: ImageSet
    entry: Entry
    window: Window | None = None  # Unless set, where bicubic errs most.


def chosen_crop(typed: str | None, tests: tuple[ImageSet, ...]) -> Crop | None:
    """`typed` is like "baby.png", "Set5/baby:120,80" or "baby:120,80,48", in HR pixels from the left and the top."""
    if typed is None:
        return None
    name, place = re.fullmatch(r"(.*?)(?::([-\d.,\s]*))?", typed, re.DOTALL).groups()  # type: ignore[union-attr]
    pictures: dict[str, Crop] = {}
    for images in tests:
        for entry in images.entries:
            for spelling in (entry.name, entry.name.rpartition(".")[0]):
                pictures.setdefault(spelling, Crop(images, entry))
                pictures[f"{images.name}/{spelling}"] = Crop(images, entry)
    crop = pictures[choose("test picture for crop:", name, pictures)]
    return crop if place is None else Crop(crop.images, crop.entry, _window(place, crop))


def _window(place: str, crop: Crop) -> Window:
    numbers = [number.strip() for number in place.split(",")]
    if len(numbers) not in (2, 3) or not all(map(str.isdecimal, numbers)):
        raise SettingsError("After its colon, crop needs whole numbers: left,top or left,top,side.")
    left, top = int(numbers[0]), int(numbers[1])
    side = int(numbers[2]) if len(numbers) == 3 else USUAL_SIDE
    width, height = crop.entry.lr_width * crop.images.scale, crop.entry.lr_height * crop.images.scale
    if side < 4:
        raise SettingsError("A crop's side must be at least 4 px.")
    if left + side > width or top + side > height:
        raise SettingsError(f"{side} px at {left},{top} does not fit {crop.entry.name}, which is {width}x{height}.")
    return slice(None), slice(top, top + side), slice(left, left + side)
