"""Another tool's enlargements of a test set, read from a folder."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
from torch import Tensor

from srcaps_lib.data.cache import Entry, ImageSet, refuse
from srcaps_lib.data.layouts import image_files
from srcaps_lib.data.names import clean_text, files_by_key, picture_key, some
from srcaps_lib.data.pairs import FULL_RANGE, to_eight_bits
from srcaps_lib.images import crop_to_multiple, read_photo, to_tensor


def output_reader(folder: Path, images: ImageSet) -> Callable[[Entry], Tensor]:
    """Reads each test image's file in `folder`, or in its subfolder named after the set."""
    folder = next((path for path in folder.iterdir() if clean_text(path.name) == images.name and path.is_dir()), folder)
    keys = {entry.name: picture_key(entry.name) for entry in images.entries}
    found = files_by_key([*keys.values(), *(picture_key(entry.name) for entry in images.left_out)], image_files(folder))
    twins = [key for key, count in Counter(keys.values()).items() if count > 1]
    refuse([f"{images.name} has several pictures named {key!r}, so results fit either. Rename one." for key in twins])
    refuse(
        [
            f"{folder} has {len(found[key]) or 'no'} files for {images.name}/{name}, and needs exactly one whose name "
            f"begins with {key!r}. {some([path.name for path in found[key]])}".strip()
            for name, key in keys.items()
            if len(found[key]) != 1
        ]
    )

    def read(entry: Entry) -> Tensor:
        (path,) = found[keys[entry.name]]
        pixels = read_photo(path).rgb
        size, whole = f"{pixels.shape[1]}x{pixels.shape[0]}", f"{entry.file_width}x{entry.file_height}"
        sizes = dict.fromkeys([whole, f"{entry.lr_width * images.scale}x{entry.lr_height * images.scale}"])
        if size not in sizes:
            refuse([f"{path} is {size}, but {entry.name} at x{images.scale} needs {' or '.join(sizes)}."])
        if pixels.dtype == np.uint16 and images.white_level != FULL_RANGE:
            # A tool may keep the set's range or fill all 16 bits. The brightness tells which.
            level = pixels.mean() / images.pair(entry)[1].mean().item()
            pixels = to_eight_bits(pixels, min(images.white_level, FULL_RANGE, key=lambda white: abs(white - level)))
        return crop_to_multiple(to_tensor(pixels).contiguous(), images.scale)

    return read
