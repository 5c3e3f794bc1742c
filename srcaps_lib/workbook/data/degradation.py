"""Blur, noise and JPEG on the LR side, spelt like blur=0.2..1.5+noise=5+jpeg=30..95+clean=0.2."""

import re

import cv2
import numpy as np
from numpy.typing import NDArray

from srcaps_lib.errors import SettingsError, choose

NONE = "none"
# In the order in which they act. Blur's sigma is in LR pixels, and noise's in 8-bit levels.
_LIMITS = {"blur": (0, 10), "noise": (0, 100), "jpeg": (1, 100), "clean": (0, 1)}
_NUMBER = r"\s*(\d+(?:\.\d+)?)\s*"
_EXAMPLE = "blur=0.2..1.5+noise=5+jpeg=30..95+clean=0.2"
Degradation = dict[str, tuple[float, float]]  # Each part's lowest and highest value. Empty for none.


def parse_degradation(text: str | None) -> Degradation:
    if text is None or text.strip().lower() in ("", NONE):
        return {}
    parts: Degradation = {}
    for term in text.split("+"):
        match = re.fullmatch(rf"\s*(\w+)\s*={_NUMBER}(?:\.\.{_NUMBER})?", term)
        if match is None:
            raise SettingsError(f"The degradation {text!r} cannot be read. Write it like {_EXAMPLE}, or {NONE}.")
        name = choose("part of a degradation", match[1], _LIMITS)
        low, high = (round(float(value), 4) for value in (match[2], match[3] or match[2]))
        least, most = _LIMITS[name]
        rules = {
            "may be given once": name not in parts,
            f"lies from {least} to {most}, the lower value first": least <= low <= high <= most,
            "takes whole numbers": name != "jpeg" or low % 1 == high % 1 == 0,
            "is one share, not a range": name != "clean" or low == high,
            "needs blur, noise or jpeg beside it": name != "clean" or "+" in text,
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise SettingsError(f"In the degradation {text!r}, {name} {broken[0]}.")
        parts[name] = low, high
    parts = {name: parts[name] for name in _LIMITS if name in parts and parts[name][1]}
    return {} if parts.keys() <= {"clean"} or parts.get("clean") == (1, 1) else parts


def canonical_degradation(text: str | None) -> str:
    """One spelling for all that mean the same."""
    terms = []
    for name, (low, high) in parse_degradation(text).items():
        terms.append(f"{name}={low:g}..{high:g}" if high > low else f"{name}={low:g}")
    return "+".join(terms) or NONE


def degrade(pixels: NDArray[np.uint8], parts: Degradation, random: np.random.Generator) -> NDArray[np.uint8]:
    """(H, W, 3) pixels. Every part has its draw whether it is used or not, so that arms stay paired."""
    draws = dict(zip(_LIMITS, random.random(len(_LIMITS)), strict=True))
    if "clean" in parts and draws["clean"] < parts["clean"][0]:
        return pixels
    values = {}
    for name, (low, high) in parts.items():
        span = high - low + 1 if name == "jpeg" else high - low  # A quality is rounded down.
        values[name] = low + draws[name] * span
    image = pixels.astype(np.float32)
    if values.get("blur"):
        image = np.asarray(cv2.GaussianBlur(image, (0, 0), values["blur"]))
    if values.get("noise"):
        image += random.standard_normal(image.shape, np.float32) * np.float32(values["noise"])
    pixels = image.round().clip(0, 255).astype(np.uint8)
    if "jpeg" in values:
        _, file = cv2.imencode(".jpg", pixels[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, int(values["jpeg"])))
        pixels = np.asarray(cv2.imdecode(file, cv2.IMREAD_COLOR_RGB))
    return pixels
