"""Another tool's enlargements of a test set, read from a folder."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

from torch import Tensor

from srcaps_lib.images.decoding import Photo
from srcaps_lib.images.resizing import crop_to_multiple
from srcaps_lib.images.tensors import to_pixels, to_tensor
from srcaps_lib.patches import Pixels
from srcaps_lib.workbook.data.cache import Entry, ImageSet, refuse
from srcaps_lib.workbook.data.eight_bits import to_eight_bits
from srcaps_lib.workbook.data.layouts import image_files
from srcaps_lib.workbook.data.levels import FULL_RANGE
from srcaps_lib.workbook.data.names import clean_text, files_by_key, picture_key, some
from srcaps_lib.workbook.data.pair_alignment import has_swapped_colours
from srcaps_lib.workbook.data.pairs import read_one_picture
from srcaps_lib.workbook.data.transparency import PAGE_GREY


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
        photo = read_one_picture(path)
        size, whole = f"{photo.pixels.shape[1]}x{photo.pixels.shape[0]}", f"{entry.file_width}x{entry.file_height}"
        sizes = dict.fromkeys([whole, f"{entry.lr_width * images.scale}x{entry.lr_height * images.scale}"])
        if size not in sizes:
            refuse([f"{path} is {size}, but {entry.name} at x{images.scale} needs {' or '.join(sizes)}."])
        reference = images.pair(entry)[1]
        readings = (crop_to_multiple(to_tensor(each), images.scale) for each in _readings(photo, entry, images))
        output = min(readings, key=lambda reading: float((reading - reference).abs().mean())).contiguous()
        if has_swapped_colours(to_pixels(reference), to_pixels(output)):
            refuse([f"{path} has red and blue swapped. Its tool probably saved BGR as RGB."])
        if entry.is_transparent and not photo.has_alpha and _shows_hidden_pixels(output, reference):
            refuse([f"{path} lacks the transparency of {entry.name}, so it shows hidden pixels. Keep the alpha in it."])
        return output

    return read


def _shows_hidden_pixels(output: Tensor, reference: Tensor) -> bool:
    """A result of our own input has the grey page where the picture is transparent."""
    is_page = ((reference - PAGE_GREY).abs() < 1 / 510).all(0)
    return bool((output - reference)[:, is_page].abs().mean() > 0.1)


def _readings(photo: Photo, entry: Entry, images: ImageSet) -> list[Pixels]:
    """A tool may fill all its bits, keep a 16-bit set's values, or scale them to its own white. The closest counts."""
    white_level = images.white_level
    levels = [(0.0, float(FULL_RANGE))]
    if entry.black is not None and entry.white is not None:
        factor = FULL_RANGE / white_level
        levels += [(entry.black, entry.white), (entry.black * factor, entry.white * factor)]
    elif photo.is_deep:
        levels.append((0, white_level))
    return [to_eight_bits(photo, white_level, each) for each in dict.fromkeys(levels)]
