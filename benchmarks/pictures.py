"""`python -m benchmarks.pictures` makes the shipped models' training and validation pictures from T91 and BSDS200."""

import colorsys
import string
from itertools import product

import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from srcaps_lib import files
from srcaps_lib.images import write_image
from srcaps_lib.images.resizing import resize
from srcaps_lib.images.tensors import to_tensor
from srcaps_lib.workbook.data.splits import load_splits

ZOOMS, MORE_ZOOMS = (1, 0.85, 0.7, 0.55), (0.93, 0.78, 0.63, 0.48)
DRAWINGS, OTHER_FLAT_COLOURS, SIDE, OVERSAMPLING = 40, 16, 192, 4
FLAT_SETS = {"291_flat": 120, "291_more_flat": 700}  # For the stages that mend flat colours at a picture's border.
FONTS = ("DejaVu Sans", "DejaVu Serif", "DejaVu Sans Mono", "STIXGeneral")  # They come with matplotlib.


def random_colour(random: np.random.Generator) -> tuple[int, ...]:
    """Mostly from the surface of the colour cube, which photographs hardly reach."""
    saturation, value = random.permutation([1, random.random()])
    kinds = random.integers(2, size=3), colorsys.hsv_to_rgb(random.random(), saturation, value), random.random(3)
    return tuple(round(255 * float(share)) for share in kinds[random.integers(3)])


def drawing(random: np.random.Generator) -> Image.Image:
    """Flat colours, discs and text."""
    side = SIDE * OVERSAMPLING
    image = Image.new("RGB", (side, side))
    pen = ImageDraw.Draw(image)
    across, down = random.integers(side // 3, 2 * side // 3, size=2).tolist()
    for left, top in (0, 0), (across, 0), (0, down), (across, down):
        pen.rectangle((left, top, side, side), random_colour(random))
    pen.circle(
        random.integers(side, size=2).tolist(), int(random.integers(side // 16, side // 4)), random_colour(random)
    )
    for _ in range(2):
        font = ImageFont.truetype(
            font_manager.findfont(random.choice(FONTS)), int(random.integers(side // 6, side // 3))
        )
        text = "".join(random.choice(list(string.ascii_letters + string.digits), 4))
        pen.text(random.integers(side, size=2).tolist(), text, random_colour(random), font, anchor="mm")
    return image.reduce(OVERSAMPLING)


if __name__ == "__main__":
    sets = {"train_data": ["data/T91", "data/BSDS200"], "validation_data": [], "test_data": ["builtin_test"]}
    # 302003.jpg is Set5's woman, at a larger size.
    rules = {"exclude": ["302003.jpg"], "holdout": 6, "validation_images": 6, "scale": 4, "patch_size": 72}
    splits = load_splits(**sets, **rules, cache_folder=files.resolve("outputs/cache"))
    for name, images, zooms in (
        ("291_train", splits.train, ZOOMS),
        ("291_more", splits.train, MORE_ZOOMS),
        ("291_validation", splits.validation, ZOOMS[:1]),
    ):
        for entry in images.entries:
            _, photo = images.pair(entry)
            for zoom in zooms:
                copy = resize(photo, *(round(side * zoom) for side in photo.shape[1:])) if zoom < 1 else photo
                write_image(files.resolve(f"data/{name}/{entry.content}_{round(100 * zoom)}.png"), copy)
    random = np.random.default_rng(0)
    flat = [*product((0, 255), repeat=3), *(random_colour(random) for _ in range(OTHER_FLAT_COLOURS))]
    made = [*(Image.new("RGB", (SIDE, SIDE), colour) for colour in flat), *(drawing(random) for _ in range(DRAWINGS))]
    for index, image in enumerate(made):
        image.save(files.resolve(f"data/291_train/drawing_{index}.png"))
    for name, count in FLAT_SETS.items():
        for index in range(count):
            pixels = np.full((SIDE, SIDE, 3), random_colour(random), np.uint8)
            write_image(files.resolve(f"data/{name}/{index}.png"), to_tensor(pixels))
