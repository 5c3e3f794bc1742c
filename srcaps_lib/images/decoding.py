"""From a file to its pixels. The content decides the format, whatever the name's ending says."""

import os
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, TiffImagePlugin, UnidentifiedImageError

from srcaps_lib.errors import DataError

MAX_PIXELS = 250_000_000
# Pillow checks the size in the header, before it decodes, and refuses at twice this value.
Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or 0, MAX_PIXELS)

# EXIF orientation: (swap the axes, then flip rows, then flip columns).
_ORIENTATIONS = {2: (0, 0, 1), 3: (0, 1, 1), 4: (0, 1, 0), 5: (1, 0, 0), 6: (1, 0, 1), 7: (1, 1, 1), 8: (1, 1, 0)}
_UNKNOWN_RANGE = "has signed, 32-bit or floating-point pixels, whose range is unknown. Save 8 or 16 bits."
_TOO_LARGE = f"is larger than the limit of {MAX_PIXELS // 10**6} megapixels."
MORE_PAGES = "Only its first page or frame was read."


class NotAPictureError(DataError):
    """The file is of another kind, as a video or a sidecar is. A damaged picture raises a plain DataError."""


@dataclass(frozen=True)
class Photo:
    """A file's upright pixels as stored: uint8 or uint16, (H, W, C) with C for grey, grey and alpha, RGB or RGBA."""

    pixels: NDArray[Any]
    colour_profile: bytes | None = None
    colour_chunks: dict[bytes, bytes] = field(default_factory=dict)  # Gamma, primaries and the like, as PNG has them.
    dpi: tuple[float, ...] = ()  # Across and down, if the file says.
    notes: tuple[str, ...] = ()  # What the file holds besides.

    @property
    def is_grey(self) -> bool:
        return self.pixels.shape[2] < 3

    @property
    def has_alpha(self) -> bool:
        return self.pixels.shape[2] % 2 == 0

    @property
    def is_deep(self) -> bool:
        return self.pixels.dtype == np.uint16

    @property
    def rgb(self) -> NDArray[Any]:
        return self.pixels[..., :1].repeat(3, axis=2) if self.is_grey else self.pixels[..., :3]


def read_photo(path: str | os.PathLike[str]) -> Photo:
    """Pillow decodes most files. It would keep only 8 bits of 16-bit colour, so tifffile and libpng decode those."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            start = file.read(12)
        if start[4:8] == b"ftyp" and start[8:].startswith((b"hei", b"hev", b"mif", b"msf")):
            _add_heic_to_pillow(path)
        return _read_tiff(path) if start[:4] in TiffImagePlugin.PREFIXES else _read_with_pillow(path)
    except DataError:
        raise
    except Image.DecompressionBombError:
        raise DataError(f"{path} {_TOO_LARGE}") from None
    except Exception as error:  # Each decoder and codec has errors of its own.
        named_as = Image.registered_extensions().get(path.suffix.lower())
        if isinstance(error, UnidentifiedImageError) and named_as not in _picture_formats():
            raise NotAPictureError(f"{path} is not an image of a known format.") from error
        raise DataError(f"{path} cannot be read; it is missing, truncated or not an image ({error}).") from error


def _add_heic_to_pillow(path: Path) -> None:
    if not find_spec("pillow_heif"):
        raise DataError(f"{path} is a HEIC file, which needs an extra. Run: pip install pillow-heif")
    import pillow_heif

    pillow_heif.register_heif_opener()


def _picture_formats() -> list[str]:
    """Pillow also opens video, scientific data and PostScript, which is a program."""
    Image.init()
    return [name for name in Image.OPEN if Image.MIME.get(name, "").startswith("image/")]


def _read_with_pillow(path: Path) -> Photo:
    file: Any
    with Image.open(path, formats=_picture_formats()) as file:
        if file.width * file.height > MAX_PIXELS:
            raise DataError(f"{path} {_TOO_LARGE}")
        profile = file.info.get("icc_profile") or None
        has_colour_key = "transparency" in file.info and file.mode != "P"
        # Pillow also misses a transparent colour that has other than 8 bits.
        if file.format == "PNG" and (";16" in file.tile[0].args or has_colour_key):
            file.load()  # Raises on a truncated file.
            pixels = imagecodecs.png_decode(path.read_bytes())
        elif file.mode.startswith("I;16") or (file.mode, file.format) == ("I", "PPM"):
            pixels = np.asarray(file).astype(np.uint16)
        elif file.mode in ("F", "I"):
            raise DataError(f"{path} {_UNKNOWN_RANGE}")
        elif file.mode == "CMYK" and profile:
            source, target = ImageCms.core.profile_frombytes(profile), ImageCms.createProfile("sRGB")
            converted = ImageCms.profileToProfile(file, ImageCms.ImageCmsProfile(source), target, outputMode="RGB")
            pixels, profile = np.asarray(converted), None
        else:
            colour = "L" if file.mode in ("1", "L", "LA") else "RGB"
            pixels = np.asarray(file.convert(f"{colour}A" if file.has_transparency_data else colour))
        notes = (MORE_PAGES,) if file.format != "MPO" and getattr(file, "is_animated", False) else ()
        photo = Photo(np.atleast_3d(pixels), profile, dpi=tuple(map(float, file.info.get("dpi", ()))), notes=notes)
        # Pillow turns a TIFF upright as it loads, and then drops the tag.
        return _upright(photo, file.getexif().get(ExifTags.Base.Orientation))


def _read_tiff(path: Path) -> Photo:
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        colours = {0: 1, 1: 1, 3: 1, 5: 4}.get(page.photometric, 3)  # Grey twice, palette and CMYK.
        spare = page.samplesperpixel - colours
        unnamed = page.extrasamples[:1] == (tifffile.EXTRASAMPLE.UNSPECIFIED,)
        if page.photometric in (32803, 34892) or (page.is_reduced and page.subifds):
            raise NotAPictureError(f"{path} is a camera's raw file. Develop it, and save it as TIFF or PNG.")
        if page.imagewidth * page.imagelength > MAX_PIXELS:
            raise DataError(f"{path} {_TOO_LARGE}")
        if page.sampleformat != tifffile.SAMPLEFORMAT.UINT or page.bitspersample > 16:
            raise DataError(f"{path} {_UNKNOWN_RANGE}")
        if spare > 1 or (unnamed and colours == 1):
            raise DataError(
                f"{path} has {page.samplesperpixel} bands that are not just grey or colour, and alpha. "
                "Save it as RGB, or each band as a grey file."
            )
        orientation = page.tags.valueof("Orientation")
        if page.dtype == np.uint16 and page.photometric in (0, 1, 2):
            bands = colours if unnamed else colours + 1
            pixels = _deep_pixels(page, colours)[..., :bands]
            photo = _upright(Photo(pixels, page.tags.valueof("InterColorProfile")), orientation)
        else:
            photo = _read_with_pillow(path)
        has_dpi = "XResolution" in page.tags and page.resolutionunit != tifffile.RESUNIT.NONE
        dpi = page.get_resolution(tifffile.RESUNIT.INCH) if has_dpi else ()
        notes = []
        if any(not other.aspage().is_reduced for other in tiff.pages[1:]):  # A thumbnail is no page.
            notes.append(MORE_PAGES)
        if unnamed:
            notes.append("A band besides its colours was left out.")
        return replace(photo, dpi=dpi[::-1] if orientation in (5, 6, 7, 8) else dpi, notes=tuple(notes))


def _deep_pixels(page: Any, colours: int) -> NDArray[Any]:
    pixels = np.atleast_3d(page.asarray())
    pixels = np.moveaxis(pixels, 0, 2) if page.axes.startswith("S") else pixels
    if page.extrasamples[:1] == (tifffile.EXTRASAMPLE.ASSOCALPHA,):
        opacity = pixels[..., colours:].clip(min=1) / np.float32(65535)
        pixels[..., :colours] = (pixels[..., :colours] / opacity).round().clip(max=65535)
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
        pixels[..., 0] = 65535 - pixels[..., 0]
    return pixels


def turned(pixels: NDArray[Any], swap: int, flip_rows: int, flip_columns: int) -> NDArray[Any]:
    """One of the eight flips and turns of (H, W, C), as a view of the same memory."""
    if swap:
        pixels = pixels.swapaxes(0, 1)
    if flip_rows:
        pixels = pixels[::-1]
    if flip_columns:
        pixels = pixels[:, ::-1]
    return pixels


def _upright(photo: Photo, orientation: Any) -> Photo:
    swap, flip_rows, flip_columns = _ORIENTATIONS.get(orientation, (0, 0, 0))
    pixels = turned(photo.pixels, swap, flip_rows, flip_columns)
    return replace(photo, pixels=pixels, dpi=photo.dpi[::-1] if swap else photo.dpi)
