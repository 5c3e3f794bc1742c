"""Read, write and resize images. A tensor image is float RGB (3, H, W) in [0, 1]."""

from srcaps_lib.images.decoding import Photo, read_photo
from srcaps_lib.images.resizing import bicubic, crop_to_multiple, downscale, quantize, resize
from srcaps_lib.images.tensors import (
    IMAGE_SUFFIXES,
    encode,
    read_image,
    to_pixels,
    to_tensor,
    write_image,
)

__all__ = [
    "IMAGE_SUFFIXES",
    "Photo",
    "bicubic",
    "crop_to_multiple",
    "downscale",
    "encode",
    "quantize",
    "read_image",
    "read_photo",
    "resize",
    "to_pixels",
    "to_tensor",
    "write_image",
]
