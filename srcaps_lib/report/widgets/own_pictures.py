"""The user's own pictures, by upload or by path."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import ipywidgets
from torch import Tensor

from srcaps_lib import files
from srcaps_lib.errors import DataError
from srcaps_lib.images.decoding import read_photo
from srcaps_lib.images.tensors import to_tensor
from srcaps_lib.report.html import blocks, styled
from srcaps_lib.report.widgets.controls import WIDE_LABEL, row
from srcaps_lib.workbook.data.eight_bits import to_eight_bits

_LONGEST_SIDE, _SHORTEST_SIDE = 1200, 48
_ADVICE = "Uploads over 10 MB arrive only if JupyterLab was started by srcaps lab. A path always works."


class OwnPictures:
    """Gives `receive` each picture's name and pixels."""

    def __init__(self, receive: Callable[[str, Tensor], None], white_level: int | None) -> None:
        self.receive, self.white_level = receive, white_level
        self.upload = ipywidgets.FileUpload(accept="image/*", description="Upload")
        self.path = ipywidgets.Text(
            description="or a path", placeholder="photos/cat.jpg, then Enter", continuous_update=False, style=WIDE_LABEL
        )
        self.message = ipywidgets.HTML()
        advice = ipywidgets.HTML(styled(blocks.caption(_ADVICE)))
        self.box = ipywidgets.VBox([row([self.upload, self.path]), advice, self.message])
        self.upload.observe(self._take_upload, "value")
        self.path.observe(self._take_path, "value")

    def _take_upload(self, change: Any) -> None:
        for file in change.new:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "upload")
                path.write_bytes(file["content"])
                self._take(path, file["name"])

    def _take_path(self, change: Any) -> None:
        if typed := change.new.strip(" '\""):
            self._take(files.resolve(typed), Path(typed).name)

    def _take(self, path: Path, name: str) -> None:
        try:
            self.receive(*self._read(path, name))
            self.path.value, self.upload.value = "", ()  # Or the same file could not be given again.
        except DataError as error:
            self.message.value = styled(blocks.notes([str(error).replace(str(path), name, 1)]))

    def _read(self, path: Path, name: str) -> tuple[str, Tensor]:
        if not os.path.isfile(path):  # Unlike Path's, it answers for a name that is too long.
            raise DataError(f"There is no file {path}. A path begins at the workbook's top folder.")
        self.message.value = styled(blocks.caption(f"Reading {name}…"))
        photo = read_photo(path)
        height, width = photo.pixels.shape[:2]
        if min(height, width) < _SHORTEST_SIDE:
            raise DataError(f"{path} must be at least {_SHORTEST_SIDE} px on each side.")
        top, left = (max(length - _LONGEST_SIDE, 0) // 2 for length in (height, width))
        pixels, notes = photo.pixels[top : top + _LONGEST_SIDE, left : left + _LONGEST_SIDE], list(photo.notes)
        if max(height, width) > _LONGEST_SIDE:
            name += f" (middle {pixels.shape[1]}x{pixels.shape[0]} of {width}x{height})"
            notes.append(f"{name}: all of it would be slow to enlarge. To see another part, crop the file.")
        self.message.value = styled(blocks.notes(notes))
        return name, to_tensor(to_eight_bits(replace(photo, pixels=pixels), self.white_level)).contiguous()
