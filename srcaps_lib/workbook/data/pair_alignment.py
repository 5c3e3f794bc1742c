"""Whether an LR picture shows its HR picture, and how far it is shifted. Blur, noise and exposure do not count."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

_SMALLEST = 16  # LR pixels. Less says too little.
_THUMBNAIL, _CENTRE = 48, 256
_COLOUR_THUMBNAIL = 8  # Coarse, since JPEG and shifts blur colours.
_BLURS = (1, 1.5, 2.2, 3.2)
_FAINTEST = 4  # Grey levels. JPEG can change the detail by less than that.
_LEAST_CORRELATION = 0.6
Grey = NDArray[Any]


def mismatch(hr: NDArray[np.uint8], lr: NDArray[np.uint8]) -> str | None:
    """What `lr` shows instead of `hr`. None if it fits, or if there is too little to tell by."""
    if min(lr.shape[:2]) < _SMALLEST:
        return None
    if has_swapped_colours(hr, lr):
        return "it with red and blue swapped, as when BGR is saved as RGB"
    size = (min(lr.shape[1], _THUMBNAIL), min(lr.shape[0], _THUMBNAIL))
    wanted, given = _grey(hr, size), _grey(lr, size)
    noise = np.median(np.abs(np.diff(np.diff(given), axis=0))) / 1.35  # Its sigma, were it white.
    if (_detail(wanted) - _detail(given)).std() < _FAINTEST + noise / 3:
        return None
    turns = [np.rot90(side, turn) for side in (given, given.T) for turn in range(4)]
    upright, *turned = (_correlations(wanted, turn).max() for turn in turns if turn.shape == wanted.shape)
    if max(turned) > _LEAST_CORRELATION and 1 - max(turned) < (1 - upright) / 3 - 0.01:
        return "it flipped or turned"
    return None if upright > _LEAST_CORRELATION else "another picture"


def has_swapped_colours(reference: NDArray[np.uint8], other: NDArray[np.uint8]) -> bool:
    """Whether `other` fits far better with red and blue exchanged. The two may differ in size."""
    wanted, given = (_red_less_blue(pixels) for pixels in (reference, other))
    as_it_is, swapped = np.abs(wanted - given).mean(), np.abs(wanted + given).mean()
    return bool(as_it_is > _FAINTEST and swapped < as_it_is / 3)


def _red_less_blue(pixels: NDArray[np.uint8]) -> Grey:
    difference = pixels[..., 0].astype(np.float32) - pixels[..., 2]
    return cv2.resize(difference, (_COLOUR_THUMBNAIL, _COLOUR_THUMBNAIL), interpolation=cv2.INTER_AREA)


def shift(hr: NDArray[np.uint8], lr: NDArray[np.uint8]) -> float:
    """In LR pixels, at the centre. Zero unless moving the picture makes it fit clearly better."""
    if min(lr.shape[:2]) < _SMALLEST:
        return 0.0
    centre = tuple(slice(max(side - _CENTRE, 0) // 2, (side + _CENTRE) // 2) for side in lr.shape[:2])
    wanted, given = (_grey(pixels, lr.shape[1::-1])[centre] for pixels in (hr, lr))
    scores = _correlations(wanted, given)
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    middle, best, moves = len(scores) // 2, scores.max(), []
    for line, place in ((scores[:, column], row), (scores[row], column)):
        # A parabola through the peak and its neighbours gives the fraction of a pixel.
        before, peak, after = np.pad(line, 1, "reflect")[place : place + 3]
        fraction = (after - before) / (2 * (2 * peak - before - after) + 1e-6)
        moves.append(place - middle + fraction)
        best += fraction * (after - before) / 4
    is_better = best > _LEAST_CORRELATION and 1 - best < 0.7 * (1 - scores[middle, middle]) - 4 / wanted.size
    return float(np.hypot(*moves)) if is_better and _detail(wanted).std() > _FAINTEST / 2 else 0.0


def _grey(pixels: NDArray[np.uint8], size: tuple[int, ...]) -> Grey:
    return cv2.resize(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32), size, interpolation=cv2.INTER_AREA)


def _detail(grey: Grey, blur: float = 1) -> Grey:
    """The band between noise and the broad gradients that unrelated pictures have in common."""
    smooth = cv2.GaussianBlur(grey, (0, 0), blur)
    return smooth - cv2.GaussianBlur(smooth, (0, 0), 4)


def _correlations(wanted: Grey, given: Grey) -> Grey:
    """For every shift up to an eighth of the shorter side, under the blur that fits best."""
    reach, detail = min(wanted.shape) // 8, _detail(given)
    templates = (_detail(wanted, blur)[reach:-reach, reach:-reach] for blur in _BLURS)
    return max((cv2.matchTemplate(detail, template, cv2.TM_CCOEFF_NORMED) for template in templates), key=np.max)
