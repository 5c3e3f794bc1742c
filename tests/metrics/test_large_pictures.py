"""Scores that are computed strip by strip, against libraries that take the whole picture."""

import numpy as np
import piq
import pytest
import torch
from skimage.metrics import structural_similarity
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from srcaps_lib.images import read_image, strips
from srcaps_lib.images.resizing import quantize, resize
from srcaps_lib.images.ssim import ssim_maps
from srcaps_lib.metrics import score
from srcaps_lib.metrics.scoring import flip_map
from srcaps_lib.workbook.data.sources import built_in_photo


def pair(height, width, name="astronaut.png"):
    hr = quantize(resize(read_image(built_in_photo(name)), height, width))
    return quantize(
        resize(resize(hr, height // 4 + 1, width // 4 + 1), height, width) + 0.02 * torch.randn_like(hr)
    ), hr


@pytest.mark.parametrize("padding", [0, 2], ids=["without a border", "same size"])
def test_strips_give_the_whole_map_at_any_size(padding, monkeypatch):
    monkeypatch.setattr(strips, "_STRIP_PIXELS", 1)
    monkeypatch.setattr(strips, "_LEAST_ROWS", 11)
    kernel, calls = torch.rand(2, 3, 5, 5).double(), []

    def local(image):
        calls.append(image.shape[2])
        return functional.conv2d(image, kernel, padding=padding)

    for height in range(5, 60):
        image = torch.rand(1, 3, height, 7).double()
        expected = functional.conv2d(image, kernel, padding=padding)
        torch.testing.assert_close(strips.by_strips(local, image, reach=2), expected)
    assert max(calls) <= 11 + 4


@pytest.mark.parametrize("size", [(1, 1), (5, 40), (97, 131), (500, 900)], ids=str)
@pytest.mark.parametrize("kind", ["photo", "noise", "dark"])
def test_flip_is_that_of_its_authors_package(size, kind):
    authors = pytest.importorskip("flip_evaluator")
    sr, hr = pair(*size)
    if kind == "noise":
        sr, hr = (functional.interpolate(torch.rand(1, 3, 9, 9).round(), size)[0] for _ in range(2))
    if kind == "dark":
        sr, hr = quantize(sr / 12), quantize(hr / 12)
    arrays = (image.permute(1, 2, 0).contiguous().numpy() for image in (hr, sr))
    expected = authors.evaluate(*arrays, "LDR", applyMagma=False)[0].reshape(size)
    errors = flip_map(sr, hr).numpy()
    assert np.abs(errors - expected).max() < 2e-3 and errors.mean() == pytest.approx(expected.mean(), rel=2e-4)


@pytest.mark.parametrize("size", [(161, 162), (203, 400), (651, 877)], ids=str)
def test_ssim_and_ms_ssim_are_those_of_other_libraries(size):
    sr, hr = pair(*size, "coffee.png")
    found = score(sr, hr, 1, "rgb", ["ssim", "ms_ssim"])
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1, "channel_axis": 0}
    assert found["ssim"] == pytest.approx(
        structural_similarity(hr.double().numpy(), sr.double().numpy(), **options), abs=1e-5
    )
    assert found["ms_ssim"] == pytest.approx(
        piq.multi_scale_ssim(sr[None].double(), hr[None].double()).item(), abs=1e-5
    )


def test_scoring_makes_no_array_larger_than_the_picture():
    class Largest(TorchDispatchMode):
        bytes = 0

        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **keywords or {})
            if isinstance(result, torch.Tensor):
                self.bytes = max(self.bytes, result.nbytes)
            return result

    sr, hr = pair(1200, 600)
    with Largest() as largest:
        values = score(sr, hr, 4, "y") | score(sr, hr, 4, "rgb")
    assert len(values) == 6 and largest.bytes <= hr.nbytes


@pytest.mark.parametrize("size", [(40, 8), (8, 40), (8, 8)], ids=str)
def test_a_picture_that_is_all_border_has_no_score(size):
    picture = torch.rand(3, *size)
    assert np.isnan(list(score(picture, picture, 4, "y").values())).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_ssim_maps_take_any_float(dtype):
    sr, hr = (image[None] for image in pair(40, 40))
    found, expected = ssim_maps(sr.to(dtype), hr.to(dtype))[0], ssim_maps(sr, hr)[0]
    assert found.mean().item() == pytest.approx(expected.mean().item(), abs=0.05)
