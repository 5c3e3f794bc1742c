"""The tags in PNG and AVIF files that say how a picture is shown. The libraries that decode those drop them."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import imagecodecs
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from srcaps_lib.images.decoding import Photo, read_photo

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER_END = 33
_UNSPECIFIED = 2
_COLOUR_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI")
_HDR_CURVES = (16, 18)  # The colour codes of PQ and HLG.
_HDR_AT_EIGHT_BITS = "It is an HDR picture that was read at 8 bits, so smooth parts may show bands."


def read_tagged_photo(path: Path) -> Photo:
    """With its colour chunks."""
    photo = read_photo(path)
    chunks = {name: content for name, content in leading_chunks(path) if name in _COLOUR_CHUNKS}
    notes = photo.notes
    if not photo.colour_profile and (codes := _colour_codes(path)):
        chunks[b"cICP"] = bytes([*codes, 0, 1])  # The pixels are now RGB, at full range.
        if codes[1] in _HDR_CURVES:
            notes = (*notes, _HDR_AT_EIGHT_BITS)
    return replace(photo, colour_chunks=chunks, notes=notes)


def leading_chunks(path: Path) -> Iterator[tuple[bytes, bytes]]:
    """The name and content of each chunk before the pixels. Other formats have none."""
    with path.open("rb") as file:
        is_png = file.read(len(_SIGNATURE)) == _SIGNATURE
        while is_png and len(start := file.read(8)) == 8 and start[4:] != b"IDAT":
            yield start[4:], file.read(int.from_bytes(start[:4]) + 4)[:-4]


def encode_png(pixels: NDArray[Any], chunks: dict[bytes, bytes]) -> bytes:
    """8 or 16 bits, (H, W, C) with one to four channels."""
    options = imagecodecs.PNG
    encoded = memoryview(
        imagecodecs.png_encode(pixels, level=1, strategy=options.STRATEGY.RLE, filter=options.FILTER.PAETH)
    )
    added = (
        struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))
        for name, content in chunks.items()
    )
    return b"".join([encoded[:_HEADER_END], *added, encoded[_HEADER_END:]])


def _colour_codes(path: Path) -> tuple[int, int] | None:
    """The primaries and the transfer curve that a HEIC or AVIF file names."""
    formats: list[str] = [name for name in ("AVIF", "HEIF") if name in Image.OPEN]
    with suppress(UnidentifiedImageError), Image.open(path, formats=formats) as file:
        if file.format == "AVIF":
            return _avif_colour_codes(path)
        if codes := file.info.get("nclx_profile"):
            return codes["color_primaries"], codes["transfer_characteristics"]
    return None


def _avif_colour_codes(path: Path) -> tuple[int, int] | None:
    """The primaries and the transfer curve of its first picture, if the file names both."""
    content, position = path.read_bytes(), 0
    while position + 8 <= len(content):  # The file is a row of boxes, each with its size and its name.
        size, name = struct.unpack_from(">I4s", content, position)
        if name == b"meta" and (found := content.find(b"colrnclx", position, position + size)) >= 0:
            codes = struct.unpack_from(">HH", content, found + 8)
            return None if _UNSPECIFIED in codes else codes
        position += size if size >= 8 else len(content)  # A smaller one marks the last box, or one of over 4 GB.
    return None
