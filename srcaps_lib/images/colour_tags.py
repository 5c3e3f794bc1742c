"""The tags in PNG and AVIF files that say how a picture is shown. The libraries that decode those drop them."""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imagecodecs
from numpy.typing import NDArray

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER_END = 33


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


_UNSPECIFIED = 2


def avif_colour_codes(path: Path) -> tuple[int, int] | None:
    """The primaries and the transfer curve of its first picture, if the file names both."""
    content, position = path.read_bytes(), 0
    while position + 8 <= len(content):  # The file is a row of boxes, each with its size and its name.
        size, name = struct.unpack_from(">I4s", content, position)
        if name == b"meta" and (found := content.find(b"colrnclx", position, position + size)) >= 0:
            codes = struct.unpack_from(">HH", content, found + 8)
            return None if _UNSPECIFIED in codes else codes
        position += size if size >= 8 else len(content)  # A smaller one marks the last box, or one of over 4 GB.
    return None
