"""Read, write and resize images. A tensor image is float RGB (3, H, W) in [0, 1]."""

from srcaps_lib.images.resizing import bicubic, downscale
from srcaps_lib.images.tensors import read_image, write_image

__all__ = ["bicubic", "downscale", "read_image", "write_image"]
