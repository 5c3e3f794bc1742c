"""Read, write and resize images. A tensor image is float RGB (3, H, W) in [0, 1]."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tifffile
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms
from torch import Tensor
from torch.nn import functional

from srcaps_lib.base.errors import DataError
from srcaps_lib.base.files import write_file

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
    has_more_pages: bool = False  # Only a file's first page or frame is read.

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
    """Pillow decodes most files. It would keep only 8 bits of 16-bit colour, so tifffile and OpenCV decode those."""
    too_large = f"{path} is larger than the limit of {MAX_PIXELS // 10**6} megapixels."
    try:
        if Path(path).suffix.lower() in (".tif", ".tiff"):
            with tifffile.TiffFile(path) as tiff:
                page = tiff.pages.first
                if page.imagewidth * page.imagelength > MAX_PIXELS:
                    raise DataError(too_large)
                if page.dtype == np.uint16 and page.photometric in (0, 1, 2) and page.samplesperpixel <= 4:
                    return _read_deep_tiff(page, has_more_pages=len(tiff.pages) > 1)
        with Image.open(path, formats=_FORMATS) as file:
            if file.width * file.height > MAX_PIXELS:
                raise DataError(too_large)
            return _decode(file, Path(path))
    except DataError:
        raise
    except Image.DecompressionBombError:
        raise DataError(too_large) from None
    except Exception as error:  # Each decoder and codec has errors of its own.
        raise DataError(f"{path} cannot be read; it is missing, truncated or not an image ({error}).") from error


def _decode(file: Any, path: Path) -> Photo:
    if file.mode in ("F", "I") or (file.format == "TIFF" and 2 in file.tag_v2.get(339, ())):
        raise DataError(
            f"{path} has signed, 32-bit or floating-point pixels, whose range is unknown. Save 8 or 16 bits."
        )
    profile = file.info.get("icc_profile") or None
    if file.format == "PNG" and ";16" in file.tile[0].args and file.mode in ("RGB", "RGBA"):
        channels = [0, 3] if "LA" in file.tile[0].args else [2, 1, 0, 3][: len(file.mode)]
        file.load()  # Raises on a truncated file.
        pixels = np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED))[..., channels]
    elif file.mode.startswith("I;16"):
        pixels = np.asarray(file).astype(np.uint16)
    elif file.mode == "CMYK" and profile:
        source = ImageCms.ImageCmsProfile(ImageCms.core.profile_frombytes(profile))
        pixels = np.asarray(ImageCms.profileToProfile(file, source, ImageCms.createProfile("sRGB"), outputMode="RGB"))
        profile = None
    else:
        colour = "L" if file.mode in ("1", "L", "LA") else "RGB"
        pixels = np.asarray(file.convert(colour + "A" * file.has_transparency_data))
    # Pillow turns a TIFF upright as it loads, and then drops the tag.
    pixels = _upright(np.atleast_3d(pixels), file.getexif().get(ExifTags.Base.Orientation))
    return Photo(pixels, profile, file.format != "MPO" and getattr(file, "is_animated", False))


def _read_deep_tiff(page: Any, has_more_pages: bool) -> Photo:
    pixels = np.atleast_3d(page.asarray())
    pixels = np.moveaxis(pixels, 0, 2) if page.axes.startswith("S") else pixels
    colours = 3 if page.photometric == tifffile.PHOTOMETRIC.RGB else 1
    pixels = pixels[..., : colours + (page.extrasamples[:1] != (tifffile.EXTRASAMPLE.UNSPECIFIED,))]
    if page.extrasamples[:1] == (tifffile.EXTRASAMPLE.ASSOCALPHA,):
        opacity = pixels[..., colours:].clip(min=1) / np.float32(65535)
        pixels[..., :colours] = (pixels[..., :colours] / opacity).round().clip(max=65535)
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
        pixels[..., 0] = 65535 - pixels[..., 0]
    pixels = _upright(pixels, page.tags.valueof("Orientation"))
    return Photo(pixels, page.tags.valueof("InterColorProfile"), has_more_pages)


def _upright(pixels: NDArray[Any], orientation: Any) -> NDArray[Any]:
    swap, flip_rows, flip_columns = _ORIENTATIONS.get(orientation, (0, 0, 0))
    return (pixels.swapaxes(0, 1) if swap else pixels)[:: 1 - 2 * flip_rows, :: 1 - 2 * flip_columns]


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
