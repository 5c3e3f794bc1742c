from pathlib import Path

import numpy as np
from PIL import Image

from srcaps_lib.workbook.data.cache import load_images
from srcaps_lib.workbook.data.splits import load_splits, load_tests
from tests.helpers import picture, save


def load(*sources, scale=4, **options):
    return load_images(list(map(str, sources)), scale, Path("outputs/cache").resolve(), **options)


def scored(source, **options):
    return load_tests([str(source)], 4, Path("outputs/cache").resolve(), **options)[0]


def splits(train="train", validation="validation", test="test", **options):
    """By default, of the `small_data` fixture's folders."""
    usual = {"scale": 4, "patch_size": 24, "exclude": (), "holdout": 0, "validation_images": 10}
    return load_splits([train], [validation], test.split(","), cache_folder=Path("cache").resolve(), **usual | options)


def scene(height=96, width=128, seed=0):
    """Shapes that are still there at a quarter of the size."""
    return np.asarray(Image.fromarray(picture(height // 3, width // 3, seed)).resize((width, height)))


def shrink(pixels, scale=4):
    return np.asarray(Image.fromarray(pixels).resize((pixels.shape[1] // scale, pixels.shape[0] // scale)))


def save_pair(hr_path, lr_path, seed=0, scale=4):
    save(hr_path, scene(seed=seed))
    save(lr_path, shrink(scene(seed=seed), scale))
