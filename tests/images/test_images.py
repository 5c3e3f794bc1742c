import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

from srcaps_lib.errors import DataError
from srcaps_lib.images import decoding, downscale, read_image, write_image
from srcaps_lib.images.decoding import read_photo
from srcaps_lib.upscale.colour_tags import read_tagged_photo
from srcaps_lib.workbook.data.transparency import on_background
from tests.helpers import picture, save, tensor

RGB = picture(20, 30)


@pytest.mark.parametrize("name", ["a.png", "a.PNG", "a.bmp", "a.tif", "a.TIFF", "a.webp", "é ü/a b.png", "a.JPeG"])
def test_formats(name):
    save(name, RGB, lossless=True, **({"quality": 100, "subsampling": 0} if "JP" in name else {}))
    torch.testing.assert_close(read_image(name), tensor(RGB), atol=0.02 if "JP" in name else 0, rtol=0)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("L", "png"),
        ("1", "png"),
        ("P", "png"),
        ("P", "bmp"),
        ("LA", "png"),
        ("RGBA", "png"),
        ("RGBA", "tif"),
        ("CMYK", "tif"),
    ],
)
def test_modes(mode, suffix):
    image = Image.fromarray(RGB).convert(mode)
    if "A" in mode:
        image.putalpha(77)
    image.save(f"a.{suffix}")
    assert torch.equal(read_image(f"a.{suffix}"), tensor(np.asarray(image.convert("RGB"))))


def test_cmyk_jpeg():
    Image.fromarray(RGB).convert("CMYK").save("a.jpg", quality=100)
    torch.testing.assert_close(read_image("a.jpg"), tensor(RGB), atol=0.02, rtol=0)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_sixteen_bits(channels, suffix):
    pixels = np.random.default_rng(0).integers(65536, size=(20, 30, channels), dtype=np.uint16)
    cv2.imwrite(f"a.{suffix}", pixels[..., [2, 1, 0, 3][:channels]] if channels > 1 else pixels)
    np.testing.assert_array_equal(read_photo(f"a.{suffix}").pixels, pixels)
    assert read_image(f"a.{suffix}")[0, 3, 4] == pytest.approx(pixels[3, 4, 0] / 65535)


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        ([1000], {"photometric": "miniswhite"}, [64535]),
        ([100, 200, 300, 13107], {"photometric": "rgb", "extrasamples": ["assocalpha"]}, [500, 1000, 1500, 13107]),
        ([100, 200, 300, 0], {"photometric": "rgb", "extrasamples": ["unspecified"]}, [100, 200, 300]),
    ],
)
def test_what_the_samples_of_a_deep_tiff_mean(stored, options, expected):
    tifffile.imwrite("a.tif", np.full((5, 6, len(stored)), stored, np.uint16).squeeze(), **options)
    assert read_photo("a.tif").pixels[0, 0].tolist() == expected


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_exif_rotation(suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    save(f"a.{suffix}", RGB, exif=exif)
    with Image.open(f"a.{suffix}") as file:
        expected = np.asarray(ImageOps.exif_transpose(file))
    assert expected.shape[0] == (30 if orientation > 4 else 20)
    assert torch.equal(read_image(f"a.{suffix}"), tensor(expected))


@pytest.mark.parametrize("planar", [False, True])
def test_turned_sixteen_bit_tiff(planar):
    pixels = RGB.astype(np.uint16) * 250
    layout = {"planarconfig": "separate"} if planar else {}
    stored = pixels.transpose(2, 0, 1) if planar else pixels
    tifffile.imwrite("a.tif", stored, photometric="rgb", extratags=[(274, "H", 1, 6)], **layout)
    np.testing.assert_array_equal(read_photo("a.tif").pixels, np.rot90(pixels, -1))


@pytest.mark.parametrize("kept", [0, 0.1, 0.7])
@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "tif", "webp"])
def test_truncated_files_are_named(suffix, kept):
    path = save(f"cut.{suffix}", picture(200, 200))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(DataError, match=f"cut.{suffix}"):
        read_image(path)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int8, np.int16, np.uint32])
@pytest.mark.parametrize("shape", [(5, 6), (5, 6, 3)])
def test_pixels_of_an_unknown_range_are_refused(shape, dtype):
    tifffile.imwrite("a.tif", np.ones(shape, dtype), photometric="rgb" if shape[2:] else "minisblack")
    with pytest.raises(DataError, match="floating-point"):
        read_image("a.tif")


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(("bands", "kind"), [(2, "minisblack"), (3, "minisblack"), (7, "minisblack"), (5, "rgb")])
def test_bands_that_are_not_colours_are_refused(bands, kind, dtype):
    tifffile.imwrite("a.tif", np.ones((9, 8, bands), dtype), photometric=kind, planarconfig="contig")
    with pytest.raises(DataError, match=f"{bands} bands"):
        read_image("a.tif")


def test_a_raw_files_thumbnail_is_not_taken_for_its_picture():
    with tifffile.TiffWriter("a.nef") as raw:
        raw.write(RGB, subfiletype=1, subifds=1)
        raw.write(np.ones((200, 300), np.uint16))
    with pytest.raises(decoding.NotAPictureError, match="raw file"):
        read_image("a.nef")


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "GIF", "AVIF", "PPM", "JPEG2000"])
@pytest.mark.parametrize("name", ["a.tif", "a.png", "a"])
def test_the_content_decides_the_format(name, kind):
    with Image.open(save(name, RGB, format=kind)) as file:
        np.testing.assert_array_equal(read_photo(name).pixels, np.asarray(file.convert("RGB")))


def test_postscript_is_not_run():
    with pytest.raises(decoding.NotAPictureError):
        read_image(save("a.eps", RGB))


def test_heic_is_read_upright_with_its_colour_space(monkeypatch):
    exif = Image.Exif()
    exif[274] = 6
    options = {"quality": -1, "chroma": 444, "color_primaries": 12, "transfer_characteristics": 13}
    pillow_heif.from_pillow(Image.fromarray(RGB)).save("a.heic", exif=exif.tobytes(), **options)
    photo = read_tagged_photo(Path("a.heic"))
    np.testing.assert_allclose(photo.pixels, np.rot90(RGB, -1).astype(int), atol=3)
    assert photo.colour_chunks == {b"cICP": bytes([12, 13, 0, 1])}
    monkeypatch.setattr(decoding, "find_spec", lambda name: None)
    with pytest.raises(DataError, match="pip install pillow-heif"):
        read_photo("a.heic")


@pytest.mark.parametrize(("bits", "colours"), [(1, 1), (2, 1), (4, 1), (8, 1), (16, 1), (8, 3), (16, 3)])
def test_a_colour_key_is_transparent_at_every_depth(bits, colours):
    random, white = np.random.default_rng(bits), 2**bits - 1
    key = random.integers(1, white + 1, colours)
    row = key ^ random.integers(0, 2, (32, colours))  # The key, and colours that differ in their last bit.
    packed = int("".join(f"{value:0{bits}b}" for value in row.flat), 2).to_bytes(row.size * bits // 8)
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", 32, 1, bits, colours - 1, 0, 0, 0),
        b"tRNS" + key.astype(">u2").tobytes(),
        b"IDAT" + zlib.compress(b"\0" + packed),
        b"IEND",
    ]
    framed = ((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks)
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    expected = np.where((row == key).all(1, keepdims=True), 240 / 255, row / white).repeat(3 // colours, 1)
    np.testing.assert_allclose(on_background(read_photo("a.png"))[:, 0].T, expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 100_000])
def test_huge_images_are_refused_from_their_header(side):
    content = bytearray(save("huge.png", RGB).read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    Path("huge.png").write_bytes(content)
    with pytest.raises(DataError, match="limit of 250 megapixels"):
        read_image("huge.png")


def test_writing_clamps_and_rounds():
    write_image("out.png", torch.tensor([-0.1, 1.1, 100.6 / 255]).view(3, 1, 1))
    assert np.asarray(Image.open("out.png")).tolist() == [[[0, 255, 101]]]


def test_downscaling_is_close_to_matlabs(real_data):
    hr, lr = (read_image(real_data / f"Set5/image_SRF_4/img_002_SRF_4_{part}.png") for part in ("HR", "LR"))
    assert (downscale(hr, 4) - lr)[:, 2:-2, 2:-2].abs().max() <= 2.01 / 255
