"""PNG's chunks, which say how a picture is shown. The libraries that keep 16 bits do not carry them."""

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
