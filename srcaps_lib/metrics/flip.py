"""FLIP (Andersson et al. 2020): the error that a viewer notices when flipping between two pictures.

Tests hold it to the authors' own package, which is several times as slow. Pictures are arrays (H, W, 3) here.
"""

import math
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from srcaps_lib.images.strips import by_strips

Array = NDArray[Any]

REACH = 10  # How far its filters look around a pixel.
_PIXELS_PER_DEGREE = 3840 * math.pi / 180  # A 4K screen, seen from as far as it is wide.
_OFFSETS = np.arange(-REACH, REACH + 1)
# The eye's blur of brightness, red-green and blue-yellow. Each is a sum of Gaussians, by weight and spread.
_SENSITIVITIES = (((1, 0.0047),), ((1, 0.0053),), ((34.1, 0.04), (13.5, 0.025)))
_FEATURE_SIGMA, _FEATURE_REACH = 0.041 * _PIXELS_PER_DEGREE, 9
_COLOUR_POWER, _FEATURE_POWER = 0.7, 0.5
_KNEE, _ERROR_AT_KNEE = 0.4, 0.95  # The larger colour differences share what is left of the range.

_RGB_TO_XYZ = np.array(
    [[0.4123866, 0.3575915, 0.1804505], [0.2126368, 0.7151830, 0.0721802], [0.0193306, 0.1191972, 0.9503726]]
)
_RGB_TO_XYZ /= _RGB_TO_XYZ.sum(1, keepdims=True)  # So that white is 1.
_XYZ_TO_OPPONENTS = np.array([[0, 116, 0], [500, -500, 0], [0, 200, -200]])  # As in CIELAB, but for its offset.
_RGB_TO_OPPONENTS = _XYZ_TO_OPPONENTS @ _RGB_TO_XYZ


def flip_errors(sr: Tensor, hr: Tensor) -> Tensor:
    """Of two sRGB images (1, 3, H, W) in [0, 1], as (H, W) in [0, 1]."""
    return by_strips(_errors, sr[0], hr[0], reach=REACH)


def _errors(sr: Tensor, hr: Tensor) -> Tensor:
    first, second = _opponent_planes(sr), _opponent_planes(hr)
    colour, feature = _colour_error(first, second), _feature_error(first[0], second[0])
    return torch.from_numpy(colour ** (1 - feature))


def _opponent_planes(image: Tensor) -> list[Array]:
    srgb = cv2.merge(list(image.numpy()))
    linear = np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
    return list(cv2.split(cv2.transform(linear, _RGB_TO_OPPONENTS)))


def _filtered(plane: Array, across: Array, down: Array) -> Array:
    return cv2.sepFilter2D(plane, -1, across, down, borderType=cv2.BORDER_REPLICATE)


def _as_seen(planes: list[Array]) -> Array:
    """Linear RGB, without the detail that the eye cannot resolve."""
    blurred: list[Any] = []
    for plane, gaussians in zip(planes, _SENSITIVITIES, strict=True):
        kernels = [
            math.sqrt(weight * math.sqrt(math.pi / spread))
            * np.exp(-((math.pi * _OFFSETS / _PIXELS_PER_DEGREE) ** 2) / spread)
            for weight, spread in gaussians
        ]
        total = sum(kernel.sum() ** 2 for kernel in kernels)
        blurred.append(sum(_filtered(plane, kernel / total, kernel) for kernel in kernels))
    return cv2.transform(cv2.merge(blurred), np.linalg.inv(_RGB_TO_OPPONENTS)).clip(0, 1)


def _lab(linear: Array) -> tuple[Array, Array, Array]:
    """CIELAB, with colours fading in the dark (the Hunt effect)."""
    xyz, toe = cv2.transform(linear, _RGB_TO_XYZ), 6 / 29
    compressed = np.where(xyz > toe**3, np.cbrt(xyz), xyz / (3 * toe**2) + 4 / 29)
    lightness, a, b = cv2.split(cv2.transform(compressed, _XYZ_TO_OPPONENTS.astype(float)))
    lightness -= 16
    return lightness, a * lightness / 100, b * lightness / 100


def _colour_distance(first: Array, second: Array) -> Array:
    lightness, a, b = np.subtract(_lab(first), _lab(second))
    return (np.abs(lightness) + cv2.magnitude(a, b)) ** _COLOUR_POWER


def _colour_error(first: list[Array], second: list[Array]) -> Array:
    _, green, blue = np.eye(3, dtype=np.float32)[:, None, None]
    share = _colour_distance(_as_seen(first), _as_seen(second)) / _colour_distance(green, blue).item()
    above_knee = _ERROR_AT_KNEE + (share - _KNEE) * ((1 - _ERROR_AT_KNEE) / (1 - _KNEE))
    return np.minimum(share * (_ERROR_AT_KNEE / _KNEE), above_knee)


def _feature_error(first: Array, second: Array) -> Array:
    """The greater of the changes in the strength of edges and of points, from two planes of brightness."""
    x = np.arange(-_FEATURE_REACH, _FEATURE_REACH + 1) / _FEATURE_SIGMA
    gaussian = np.exp(-(x**2) / 2)
    blur = gaussian / gaussian.sum() / _XYZ_TO_OPPONENTS[0, 1]  # Which also brings brightness into [0, 1].
    changes = []
    for derivative in (-x * gaussian, (x**2 - 1) * gaussian):
        detector = derivative / np.where(derivative > 0, derivative.clip(min=0).sum(), -derivative.clip(max=0).sum())
        strengths = [
            cv2.magnitude(_filtered(plane, detector, blur), _filtered(plane, blur, detector))
            for plane in (first, second)
        ]
        changes.append(cv2.absdiff(*strengths))
    return (np.maximum(*changes) / math.sqrt(2)) ** _FEATURE_POWER
