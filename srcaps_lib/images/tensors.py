"""Between files and tensors. A tensor image is float RGB (3, H, W) in [0, 1]."""

import os
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from srcaps_lib.errors import DataError
from srcaps_lib.files import write_file
from srcaps_lib.images.decoding import read_photo

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")


def to_tensor(pixels: NDArray[Any]) -> Tensor:
    """Integer pixels (H, W, C) to floats (C, H, W) in [0, 1]."""
    return torch.from_numpy(pixels.astype(np.float32, order="C")).div_(np.iinfo(pixels.dtype).max).permute(2, 0, 1)


def to_pixels(image: Tensor, dtype: Any = np.uint8) -> NDArray[Any]:
    """Floats (C, H, W) to clamped and rounded integer pixels (H, W, C)."""
    channels, height, width = image.shape
    pixels = np.empty((height, width, channels), dtype)
    for top in range(0, height, 256):  # By rows, so that a huge image needs no second copy in floats.
        rows = image[:, top : top + 256].detach().float().cpu()
        if rows.isnan().any():
            raise DataError("The image has pixels that are not numbers (NaN).")
        pixels[top : top + 256] = rows.clamp(0, 1).mul_(np.iinfo(dtype).max).round_().permute(1, 2, 0).numpy()
    return pixels


def read_image(path: str | os.PathLike[str]) -> Tensor:
    """Any supported file as upright RGB (3, H, W) in [0, 1]. Alpha is dropped."""
    return to_tensor(read_photo(path).rgb).contiguous()


def write_image(path: str | os.PathLike[str], image: Tensor) -> None:
    """Save (3, H, W) with 8 bits, clamped and rounded, in the format that the path's ending names."""
    suffix = Path(path).suffix.lower()
    if suffix not in IMAGE_SUFFIXES:
        raise DataError(f"{path} must end in one of {', '.join(IMAGE_SUFFIXES)}.")
    write_file(Path(path), encode(image, suffix))


def encode(image: Tensor, suffix: str = ".png") -> bytes:
    return cv2.imencode(suffix, to_pixels(image)[..., ::-1])[1].tobytes()
