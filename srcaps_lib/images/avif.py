"""An AVIF file's colour codes, which Pillow does not pass on."""

import struct
from pathlib import Path

_UNSPECIFIED = 2


def colour_codes(path: Path) -> tuple[int, int] | None:
    """The primaries and the transfer curve of its first picture, if the file names both."""
    content, position = path.read_bytes(), 0
    while position + 8 <= len(content):  # The file is a row of boxes, each with its size and its name.
        size, name = struct.unpack_from(">I4s", content, position)
        if name == b"meta" and (found := content.find(b"colrnclx", position, position + size)) >= 0:
            codes = struct.unpack_from(">HH", content, found + 8)
            return None if _UNSPECIFIED in codes else codes
        position += size if size >= 8 else len(content)  # A smaller one marks the last box, or one of over 4 GB.
    return None
