import os
import struct
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageCms, PngImagePlugin

from srcaps_lib.errors import DataError
from srcaps_lib.images import bicubic, downscale, read_image
from srcaps_lib.images.decoding import Photo, read_photo
from srcaps_lib.images.tensors import to_pixels, to_tensor
from srcaps_lib.models.layers import Bicubic
from srcaps_lib.upscale import load_model
from srcaps_lib.upscale.colour_tags import leading_chunks
from srcaps_lib.upscale.photos import encode_photo, enlarge_files
from srcaps_lib.upscale.pixels import enlarge_photo
from srcaps_lib.workbook.data.sources import built_in_photo
from srcaps_lib.workbook.data.transparency import on_background
from tests.helpers import picture, save, tiny_model


def enlarge(path, model=None, **options):
    (result,) = enlarge_files(model or Bicubic(2), path, "out", **options)
    return result


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_photos_keep_their_channels_depth_and_profile(channels, dtype):
    colour = (np.array([0.2, 0.4, 0.6, 0.83]) * np.iinfo(dtype).max).astype(dtype)[-channels:]
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Path("in.png").write_bytes(encode_photo(Photo(np.tile(colour, (5, 7, 1)), profile)))
    output = enlarge("in.png", Bicubic(4), factor=3).output
    assert output.name == "in_x3.png" and Image.open(output).info["icc_profile"] == profile
    np.testing.assert_array_equal(read_photo(output).pixels, np.tile(colour, (15, 21, 1)), strict=True)


def test_random_photos_come_through_an_interpolator_as_interpolated(monkeypatch):
    random = np.random.default_rng(0)
    monkeypatch.setattr("srcaps_lib.upscale.enlarging._choose_tiles", lambda *_: (int(random.integers(4, 30)), 2))
    for _ in range(30):
        dtype, shape = random.choice([np.uint8, np.uint16]), (*random.integers(1, 30, 2), random.integers(1, 5))
        pixels = (random.uniform(0.3, 0.9, shape) * np.iinfo(dtype).max).astype(dtype)
        enlarged = enlarge_photo(Bicubic(3), Photo(pixels), 3, ensemble=random.random() < 0.2).pixels
        if dtype == np.uint8 or np.ptp(pixels[..., : 1 + 2 * (shape[2] > 2)]) > 2**15:  # The rest are stretched.
            np.testing.assert_allclose(enlarged, to_pixels(bicubic(to_tensor(pixels), 3), dtype).astype(int), atol=1)


def test_it_is_shown_as_before():
    chunks, stored = PngImagePlugin.PngInfo(), {b"gAMA": (70000).to_bytes(4), b"cICP": bytes([9, 16, 0, 1])}
    for name, content in stored.items():
        chunks.add(name, content)
    output = enlarge(save("a.png", picture(8, 8), pnginfo=chunks)).output
    assert Image.open(output).info["gamma"] == 0.7 and b"cICP" + stored[b"cICP"] in output.read_bytes()
    assert "dpi" not in Image.open(output).info


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "deep.tif"])
def test_it_prints_at_the_same_size(name, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    save(name, picture(8, 8)[..., 0].astype(np.uint16 if "deep" in name else np.uint8), dpi=(100, 250), exif=exif)
    expected = (200, 500) if orientation == 1 else (500, 200)
    assert Image.open(enlarge(name).output).info["dpi"] == pytest.approx(expected, abs=0.1)


def test_a_tiff_without_a_unit_gets_no_print_size():
    tifffile.imwrite("a.tif", picture(8, 8))
    assert "dpi" not in Image.open(enlarge("a.tif").output).info


@pytest.mark.parametrize("faintest", [0, 2])
def test_hidden_colours_leave_no_fringe(faintest):
    pixels = np.random.default_rng(0).integers(256, size=(24, 24, 4), dtype=np.uint8)
    pixels[..., 3] = 0
    pixels[5:18, 6:20, 3] = faintest
    pixels[6:17, 7:19] = 240, 240, 240, 255
    result = enlarge(save("a.png", pixels), load_model())
    for image in (on_background(read_photo(result.output)), *result.preview):
        assert (255 * image - 240).abs().max() < 16


@pytest.mark.parametrize(("black", "white", "hot"), [(0, 1023, False), (0, 4095, True), (41000, 42500, True)])
def test_narrow_deep_data_gains_as_much_as_at_full_range(black, white, hot):
    hr, model = read_image(built_in_photo("camera.png"))[:1, 60:220, 160:320], load_model()

    def error(black, white, hot):
        pixels = (black + (white - black) * downscale(hr, 4)).round().permute(1, 2, 0).numpy().astype(np.uint16)
        pixels[0, 0] = 65535 if hot else pixels[0, 0]
        Path("a.png").write_bytes(imagecodecs.png_encode(pixels))
        output = read_photo(enlarge("a.png", model).output).pixels[..., 0].astype(np.float32)
        assert not hot or output[0, 0] > 60000
        return np.mean(((output - black) / (white - black) - hr[0].numpy())[16:, 16:] ** 2)

    assert 10 * np.log10(error(black, white, hot) / error(0, 65535, False)) < 0.15


def test_sixteen_bits_are_computed_in_float32():
    model, pixels = tiny_model(shake=0.03, start="interpolating"), picture(9, 9).astype(np.uint16) * 257
    exact = model(to_tensor(pixels)[None])[0]
    enlarged = enlarge_photo(model, Photo(pixels), 4, precision="bf16").pixels
    torch.testing.assert_close(to_tensor(enlarged), exact.clamp(0, 1), atol=2e-5, rtol=0)


def test_everything_in_a_folder_is_enlarged_or_listed():
    pictures = {"a.jfif": "JPEG", "b.tif": "JPEG", "day/a.gif": "GIF", "day/late/c": "AVIF", "caf\udce9.png": "PNG"}
    for name, kind in pictures.items():
        save(f"in/{name}", picture(8, 8), format=kind)
    for name in ("notes.txt", "day/clip.mp4", ".DS_Store"):
        Path("in", name).write_text("no picture")
    os.mkfifo("in/pipe")
    Path("in/day/loop").symlink_to("..")
    results = enlarge_files(Bicubic(2), "in", "out")
    assert all(result.output or result.is_skipped for result in results)
    made = {str(path.relative_to("out")) for path in Path("out").rglob("*.png")}
    assert made == {"a_x2.png", "b_x2.png", "day/a_x2.png", "day/late/c_x2.png", "caf\udce9_x2.png"}
    skipped = {result.name for result in results if result.is_skipped and result.note}
    assert skipped == {"notes.txt", "day/clip.mp4", ".DS_Store", "pipe", "day/loop"}


@pytest.mark.parametrize("source", ["missing", "empty", "notes.txt"])
def test_a_source_without_pictures_is_refused(source):
    Path("empty").mkdir()
    Path("notes.txt").write_text("no picture")
    with pytest.raises(DataError, match=source):
        enlarge(source)


@pytest.mark.parametrize("destination", ["in", "in/big", "in/sub/big", "."])
def test_nothing_is_overwritten_or_enlarged_twice_and_a_bad_file_stops_nothing(destination):
    names = ("a.png", "a.bmp", "a_png.png", "b.png", "b_x2.png", "sub/a.png")
    inputs = {save(f"in/{name}", picture(8, 8, seed)).resolve(): None for seed, name in enumerate(names)}
    inputs = {path: path.read_bytes() for path in inputs}
    Path("in/aa.png").write_text("not an image")
    first, second = (enlarge_files(Bicubic(2), "in", destination) for _ in range(2))
    outputs = {result.output for result in first if result.output}
    assert len(outputs) == len(names) and not outputs & set(inputs)
    assert inputs == {path: path.read_bytes() for path in inputs}
    assert {result.output for result in second} == {*outputs, None}
    assert [result.name for result in second if not (result.output or result.is_skipped)] == ["aa.png"]


def test_results_can_be_enlarged_again_on_purpose():
    enlarge(save("a.png", picture(8, 8)))
    assert Image.open(enlarge_files(Bicubic(2), "out", "again")[0].output).size == (32, 32)


def test_an_unsavable_name_and_unread_pages_are_reported():
    unsaved = enlarge(save("a" * 249 + ".png", picture(8, 8)))
    paged = enlarge(save("b.tif", picture(8, 8), save_all=True, append_images=[Image.fromarray(picture(8, 8, 1))]))
    assert unsaved.output is None and "too long" in unsaved.note
    assert paged.output.exists() and "first page" in paged.note


def test_an_hdr_avif_keeps_its_colour_codes():
    bt2020, pq = 9, 16
    content = bytearray(imagecodecs.avif_encode(picture(16, 16).astype(np.uint16) * 4, bitspersample=10))
    struct.pack_into(">HH", content, content.index(b"nclx") + 4, bt2020, pq)
    Path("hdr.avif").write_bytes(content)
    (result,) = enlarge_files(Bicubic(2), "hdr.avif", "out")
    assert dict(leading_chunks(result.output))[b"cICP"] == bytes([bt2020, pq, 0, 1]) and "HDR" in result.note
