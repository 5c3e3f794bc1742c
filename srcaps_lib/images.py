"""Read, write and resize images. A tensor image is float RGB (3, H, W) in [0, 1]."""

import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms
from torch import Tensor
from torch.nn import functional

from srcaps_lib.errors import DataError
from srcaps_lib.files import write_file

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
MAX_PIXELS = 250_000_000
# Pillow checks the size in the header, before it decodes, and refuses at twice this value.
Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or 0, MAX_PIXELS)

_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP")
# EXIF orientation: (swap the axes, then flip rows, then flip columns).
_ORIENTATIONS = {2: (0, 0, 1), 3: (0, 1, 1), 4: (0, 1, 0), 5: (1, 0, 0), 6: (1, 0, 1), 7: (1, 1, 1), 8: (1, 1, 0)}


@dataclass(frozen=True)
class Photo:
    """A file's upright pixels as stored: uint8 or uint16, (H, W, C) with C for grey, grey and alpha, RGB or RGBA."""

    pixels: NDArray[Any]
    colour_profile: bytes | None = None

    @property
    def is_grey(self) -> bool:
        return self.pixels.shape[2] < 3

    @property
    def has_alpha(self) -> bool:
        return self.pixels.shape[2] % 2 == 0

    @property
    def rgb(self) -> NDArray[Any]:
        return self.pixels[..., :1].repeat(3, axis=2) if self.is_grey else self.pixels[..., :3]


def read_photo(path: str | os.PathLike[str]) -> Photo:
    too_large = f"{path} is larger than the limit of {MAX_PIXELS // 10**6} megapixels."
    try:
        with Image.open(path, formats=_FORMATS) as file:
            if file.width * file.height > MAX_PIXELS:
                raise DataError(too_large)
            return _decode(file, Path(path))
    except DataError:
        raise
    except Image.DecompressionBombError:
        raise DataError(too_large) from None
    except (OSError, ValueError, SyntaxError, EOFError, struct.error, cv2.error, ImageCms.PyCMSError) as error:
        raise DataError(f"{path} cannot be read; it is missing, truncated or not an image ({error}).") from error


def _decode(file: Any, path: Path) -> Photo:
    if file.mode in ("F", "I") or (file.format == "TIFF" and 2 in file.tag_v2.get(339, ())):
        raise DataError(
            f"{path} has signed, 32-bit or floating-point pixels, whose range is unknown. Save 8 or 16 bits."
        )
    stored_as = str(file.tile[0].args) if file.format in ("PNG", "TIFF") else ""
    profile = file.info.get("icc_profile") or None
    file.load()  # Raises on a truncated file, and turns a TIFF upright.
    if file.mode.startswith("I;16"):
        pixels = np.asarray(file).astype(np.uint16)
    elif ";16" in stored_as and file.mode != "CMYK":  # Pillow keeps only 8 bits of these.
        decoded = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
        if decoded is None:
            raise ValueError("its 16-bit pixels do not decode")
        pixels = decoded[..., [0, 3] if "LA" in stored_as else [2, 1, 0, 3][: decoded.shape[2]]]
    elif file.mode == "CMYK" and profile:
        source = ImageCms.ImageCmsProfile(ImageCms.core.profile_frombytes(profile))
        pixels = np.asarray(ImageCms.profileToProfile(file, source, ImageCms.createProfile("sRGB"), outputMode="RGB"))
        profile = None
    else:
        colour = "L" if file.mode in ("1", "L", "LA") else "RGB"
        pixels = np.asarray(file.convert(colour + "A" * file.has_transparency_data))
    swap, flip_rows, flip_columns = _ORIENTATIONS.get(file.getexif().get(ExifTags.Base.Orientation), (0, 0, 0))
    pixels = np.atleast_3d(pixels)
    pixels = pixels.swapaxes(0, 1) if swap else pixels
    return Photo(pixels[:: -1 if flip_rows else 1, :: -1 if flip_columns else 1], profile)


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


def quantize(image: Tensor) -> Tensor:
    """The values that an 8-bit file of this image would hold."""
    return image.clamp(0, 1).mul(255).round().div(255)


def resize(image: Tensor, height: int, width: int) -> Tensor:
    """Antialiased bicubic resizing of (C, H, W) or (N, C, H, W), not clamped."""
    batch = image if image.ndim == 4 else image[None]
    resized = functional.interpolate(batch, (height, width), mode="bicubic", antialias=True)
    return resized if image.ndim == 4 else resized[0]


def bicubic(image: Tensor, scale: int) -> Tensor:
    return resize(image, image.shape[-2] * scale, image.shape[-1] * scale)


def crop_to_multiple(image: Tensor, scale: int) -> Tensor:
    return image[..., : image.shape[-2] // scale * scale, : image.shape[-1] // scale * scale]


def downscale(image: Tensor, scale: int) -> Tensor:
    """The 8-bit low-resolution version of an image, as the benchmarks make it."""
    return quantize(resize(crop_to_multiple(image, scale), image.shape[-2] // scale, image.shape[-1] // scale))
