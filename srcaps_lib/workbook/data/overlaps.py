"""Finding tiles that were cut from one picture and overlap, also after each was saved as JPEG."""

from bisect import bisect

import cv2
import numpy as np

from srcaps_lib.patches import Pixels
from srcaps_lib.workbook.data.cache import Entry, ImageSet

_STRIP = 4  # Pixels. A thinner overlap is not found.
_SHIFT = 2  # Pixels. How much a picture differs from itself, when moved so far, measures its detail.
# The shares of that by which a match may differ. Tiles lie on a grid, and off it the windows of a house match too.
_IN_LINE, _ELSEWHERE = 0.5, 0.1
_SEARCHED = 1_000_000  # Pixels, on each side of a name.
_SAMPLE = 16  # Held-out pictures. If the tiles of a set overlap, nearly all do.


def overlapping_pair(held_out: ImageSet, train: ImageSet) -> tuple[str, str] | None:
    """The names of a held-out picture and a training picture. Tiles of one picture are named alike."""
    by_name = sorted(train.entries, key=lambda entry: entry.name)
    for entry in held_out.entries[:_SAMPLE]:
        tile = _grey(held_out, entry)
        place, reach = bisect(by_name, entry.name, key=lambda other: other.name), max(_SEARCHED // tile.size, 1)
        for other in by_name[max(place - reach, 0) : place + reach]:
            if _overlap(tile, _grey(train, other)):
                return entry.name, other.name
    return None


def _grey(images: ImageSet, entry: Entry) -> Pixels:
    return np.asarray(cv2.cvtColor(images.stored_pair(entry)[1], cv2.COLOR_RGB2GRAY), np.uint8)


def _overlap(tile: Pixels, other: Pixels) -> bool:
    """The middle of each side is looked for in `other`. All that the two would then share must match."""
    for turns in range(4):
        ours, theirs = (np.ascontiguousarray(np.rot90(each, turns)) for each in (tile, other))
        margin = ours.shape[1] // 4
        strip = ours[:_STRIP, margin:-margin]
        if strip.size and len(strip) <= len(theirs) and strip.shape[1] <= theirs.shape[1]:
            left, top = cv2.minMaxLoc(cv2.matchTemplate(theirs, strip, cv2.TM_SQDIFF))[2]
            shared = ours[:, max(margin - left, 0) :], theirs[top:, max(left - margin, 0) :]
            if _show_the_same(*shared, tolerance=_IN_LINE if left == margin else _ELSEWHERE):
                return True
    return False


def _show_the_same(first: Pixels, second: Pixels, tolerance: float) -> bool:
    """As far as both reach from their top left corners."""
    height, width = np.minimum(first.shape, second.shape)
    first, second = first[:height, :width], second[:height, :width]
    if min(height, width) <= _SHIFT:
        return False
    detail = min(_distance(each[_SHIFT:], each[:-_SHIFT]) for each in (first, first.T))
    return _distance(first, second) < tolerance * detail


def _distance(first: Pixels, second: Pixels) -> float:
    return float(np.abs(first.astype(np.int16) - second).mean())
