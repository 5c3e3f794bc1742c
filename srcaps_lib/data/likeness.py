"""Recognising one picture in two files, although it was renamed, re-encoded, resized, flipped or trimmed."""

import hashlib
from collections.abc import Sequence
from typing import TypedDict

import cv2
import numpy as np
from numpy.typing import NDArray

_BAND = 16  # The signs of this many low frequencies along each axis describe a picture.
_MOST_DIFFERING_SIGNS = 40  # Of 256. Unrelated pictures differ in about 128.
_CORNER = 96


class Signature(TypedDict):
    pixels: str
    corner: str  # Survives trimming to a multiple of the scale. Empty when it is too plain to tell pictures apart.
    signs: str  # Empty for the same reason.


def _hash(pixels: NDArray[np.uint8]) -> str:
    digest = hashlib.sha256(str(pixels.shape).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()[:16]


def _signs(pixels: NDArray[np.uint8]) -> str:
    small = cv2.resize(np.ascontiguousarray(pixels), (4 * _BAND, 4 * _BAND), interpolation=cv2.INTER_AREA)
    spectrum = cv2.dct(small.mean(2))[:_BAND, :_BAND]
    return np.packbits(spectrum > 0).tobytes().hex() if np.median(np.abs(spectrum)) > 1 else ""


def signature(pixels: NDArray[np.uint8]) -> Signature:
    corner = pixels[:_CORNER, :_CORNER]
    return {"pixels": _hash(pixels), "corner": _hash(corner) if _signs(corner) else "", "signs": _signs(pixels)}


def _sign_grids(signatures: Sequence[Signature]) -> NDArray[np.float32]:
    grids = np.zeros((len(signatures), _BAND**2), np.float32)
    for grid, entry in zip(grids, signatures, strict=True):
        if entry["signs"]:
            grid[:] = np.unpackbits(np.frombuffer(bytes.fromhex(entry["signs"]), np.uint8)) * 2.0 - 1
    return grids.reshape(-1, _BAND, _BAND)


def shared_pictures(first: Sequence[Signature], second: Sequence[Signature]) -> list[tuple[int, int]]:
    """The index pairs that show the same picture."""
    same = np.zeros((len(first), len(second)), bool)
    for key in ("pixels", "corner"):
        left, right = (np.array([entry[key] for entry in side], str) for side in (first, second))
        same |= (left[:, None] == right) & (right != "")
    ours, theirs = _sign_grids(first), _sign_grids(second)
    mirror = (-1.0) ** np.arange(_BAND)  # A flip negates the odd frequencies.
    for turned in (theirs, theirs.swapaxes(1, 2)):
        for flip in (1, mirror, mirror[:, None], mirror * mirror[:, None]):
            same |= np.tensordot(ours, turned * flip, ((1, 2), (1, 2))) >= _BAND**2 - 2 * _MOST_DIFFERING_SIGNS
    return [(int(row), int(column)) for row, column in np.argwhere(same)]
