"""Recognising one picture in two files, although it was renamed, re-encoded, resized, flipped or trimmed."""

import hashlib
import zlib
from collections.abc import Sequence
from typing import NotRequired, TypedDict

import cv2
import numpy as np
from numpy.typing import NDArray

_BAND = 16  # The signs of this many low frequencies along each axis describe a picture.
_MOST_DIFFERING_SIGNS = 40  # Of 256. Unrelated pictures differ in about 128.
_CORNER = 96
_SHELL = 16


class Signature(TypedDict):
    pixels: str
    corner: str  # Survives trimming to a multiple of the scale. Empty when it is too plain to tell pictures apart.
    signs: str  # Empty for the same reason.
    shells: NotRequired[str]  # Tells a trimmed copy from another picture with the same logo. Older runs lack it.


def _hash(pixels: NDArray[np.uint8]) -> str:
    digest = hashlib.sha256(str(pixels.shape).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()[:16]


def _signs(pixels: NDArray[np.uint8]) -> str:
    small = cv2.resize(np.ascontiguousarray(pixels), (4 * _BAND, 4 * _BAND), interpolation=cv2.INTER_AREA)
    spectrum = cv2.dct(small.mean(2))[:_BAND, :_BAND]
    return np.packbits(spectrum > 0).tobytes().hex() if np.median(np.abs(spectrum)) > 1 else ""


def _shells(pixels: NDArray[np.uint8]) -> str:
    """A byte for each L-shaped band around the top left corner, so that a trimmed copy's are the first of them."""
    ends = range(_SHELL, min(pixels.shape[:2]) + 1, _SHELL)
    bands = (pixels[end - _SHELL : end, :end].tobytes() + pixels[:end, end - _SHELL : end].tobytes() for end in ends)
    return bytes(zlib.crc32(band) & 0xFF for band in bands).hex()


def signature(pixels: NDArray[np.uint8]) -> Signature:
    corner = pixels[:_CORNER, :_CORNER]
    corner_hash = _hash(corner) if _signs(corner) else ""
    return {"pixels": _hash(pixels), "corner": corner_hash, "signs": _signs(pixels), "shells": _shells(pixels)}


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
        for row, column in np.argwhere((left[:, None] == right) & (right != "")):
            shorter, longer = sorted((first[row].get("shells", ""), second[column].get("shells", "")), key=len)
            same[row, column] |= longer.startswith(shorter)
    ours, theirs = _sign_grids(first), _sign_grids(second)
    mirror = (-1.0) ** np.arange(_BAND)  # A flip negates the odd frequencies.
    for turned in (theirs, theirs.swapaxes(1, 2)):
        for flip in (1, mirror, mirror[:, None], mirror * mirror[:, None]):
            same |= np.tensordot(ours, turned * flip, ((1, 2), (1, 2))) >= _BAND**2 - 2 * _MOST_DIFFERING_SIGNS
    return [(int(row), int(column)) for row, column in np.argwhere(same)]
