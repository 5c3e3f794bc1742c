import json
import math

import numpy as np
import piq
import pytest
import torch
from scipy import ndimage
from skimage.metrics import structural_similarity

from srcaps_lib.errors import SettingsError
from srcaps_lib.images import filters
from srcaps_lib.losses import LOSSES, build_loss
from srcaps_lib.losses.adaptive import AdaptiveLoss, log_partition, rho
from srcaps_lib.losses.building import canonical_loss
from tests.helpers import FIXTURES, picture, tensor

OFFICIAL = json.loads((FIXTURES / "adaptive_loss.json").read_text())
WITHOUT_A_DOWNLOAD = [name for name in LOSSES if name != "lpips"]


def pair(size=32):
    hr = tensor(picture(size, size))[None]
    return (hr + 0.05 * torch.randn_like(hr)).clamp(0, 1).requires_grad_(), hr


@pytest.mark.parametrize("size", [12, 33])
@pytest.mark.parametrize("name", WITHOUT_A_DOWNLOAD)
def test_finite_on_hard_patches(name, size):
    loss, hr = build_loss(name, size), torch.rand(2, 3, size, size)
    flat = torch.full_like(hr, 0.5)
    for output, target in ((1 - hr, hr), (flat, flat), (flat * 0, flat), (hr, hr), (hr * 3 - 1, hr), (hr, flat)):
        output = output.clone().requires_grad_()
        value = loss(output, target)
        assert value.shape == () and value.isfinite()
        assert torch.autograd.grad(value, output)[0].isfinite().all()


@pytest.mark.parametrize("name", WITHOUT_A_DOWNLOAD)
def test_every_term_has_a_gradient_and_is_float32_under_autocast(name):
    (sr, hr), loss = pair(), build_loss(name, 32)
    for term in loss.terms(sr, hr).values():
        assert (torch.autograd.grad(term, sr, retain_graph=True)[0].abs().sum((0, 2, 3)) > 0).all()
    with torch.autocast("cpu", torch.bfloat16):
        mixed = loss(sr, hr)
    assert torch.equal(mixed, loss(sr, hr))
    assert loss(sr, hr) < loss(hr + 3 * (sr - hr), hr)


@pytest.mark.parametrize(
    ("name", "kernels"),
    [
        ("sobel_l1", [np.outer([1, 2, 1], [-1, 0, 1]), np.outer([-1, 0, 1], [1, 2, 1])]),
        ("diagonal_l1", [[[0, 1, 2], [-1, 0, 1], [-2, -1, 0]], [[-2, -1, 0], [-1, 0, 1], [0, 1, 2]]]),
        ("corner_l1", [2 * np.outer([-1, 0, 1], [-1, 0, 1])]),
    ],
)
def test_edge_losses_against_scipy(name, kernels):
    sr, hr = (image.detach()[0].numpy() for image in pair())

    def edges(image):
        return np.sqrt(sum(ndimage.correlate(image, np.array(k)[None], mode="nearest") ** 2 for k in kernels))

    expected = np.abs(sr - hr).mean() + np.abs(edges(sr) - edges(hr)).mean()
    assert build_loss(name)(torch.tensor(sr)[None], torch.tensor(hr)[None]).item() == pytest.approx(expected, abs=1e-4)


def test_unsharp_against_scipy():
    image = pair()[1]
    blurred = ndimage.gaussian_filter(image.numpy(), 1, radius=2, axes=(2, 3), mode="mirror")
    np.testing.assert_allclose(filters.unsharp(image), np.clip(2 * image.numpy() - blurred, 0, 1), atol=1e-5)


def test_ssim_losses_against_scikit_image_and_piq():
    sr, hr = pair(176)
    assert build_loss("ssim")(sr, hr).item() == pytest.approx(build_loss("ssim")(sr.detach(), hr).item(), abs=1e-6)
    sr = sr.detach()
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1, "channel_axis": 0}
    assert 1 - build_loss("ssim")(sr, hr) == pytest.approx(
        structural_similarity(sr[0].numpy(), hr[0].numpy(), **options), abs=1e-5
    )
    assert 1 - build_loss("ms_ssim")(sr, hr) == pytest.approx(piq.multi_scale_ssim(sr, hr).item(), abs=1e-5)
    sr, hr = sr[..., :48, :48], hr[..., :48, :48]
    three_scales = piq.multi_scale_ssim(sr, hr, scale_weights=torch.tensor([0.0448, 0.2856, 0.3001]))
    assert 1 - build_loss("ms_ssim")(sr, hr) == pytest.approx(three_scales.item(), abs=1e-5)


def test_weighted_sums():
    sr, hr = pair()
    loss = build_loss("sobel_l1 + 1e-1*Three_SSIM + l1*2")
    parts = [build_loss(name)(sr, hr) for name in ("sobel_l1", "three_ssim", "l1")]
    torch.testing.assert_close(loss(sr, hr), parts[0] + 0.1 * parts[1] + 2 * parts[2])
    assert set(loss.terms(sr, hr)) == {"l1", "sobel", "three_ssim"}
    assert canonical_loss(" L1 + 1e+1 * ssim") == "l1+10*ssim"


@pytest.mark.parametrize("text", ["", "l1+", "+l1", "l1 l2", "0*l1", "l1-0.1*l2", "1e999*l1", "print(1)", "0,1*l1"])
def test_malformed_sums_are_refused(text):
    with pytest.raises(SettingsError):
        build_loss(text)


def test_rho_and_likelihood_match_the_official_code():
    x, alpha, scale, expected = torch.tensor(OFFICIAL["rho"], dtype=torch.float64).T
    torch.testing.assert_close(rho(x, alpha, scale), expected, atol=1e-12, rtol=1e-12)
    x, alpha, scale, expected = torch.tensor(OFFICIAL["nll"], dtype=torch.float64).T
    torch.testing.assert_close(
        rho(x, alpha, scale) + scale.log() + log_partition(alpha), expected, atol=1e-6, rtol=1e-6
    )


def test_log_partition_and_its_interpolation():
    alpha = torch.tensor(OFFICIAL["alpha"], dtype=torch.float64)
    np.testing.assert_allclose(log_partition(alpha), OFFICIAL["log_z_by_scipy"], atol=1e-7, rtol=0)
    loss = AdaptiveLoss(12).double()
    loss.latent_alpha.data = ((alpha - 0.001) / 1.998).clamp(0, 1).logit()
    np.testing.assert_allclose(loss.log_partition().detach(), OFFICIAL["log_z"], atol=1e-6, rtol=0)


def test_adaptive_loss_of_an_image_matches_the_official_code():
    c, i, j = torch.meshgrid(*(torch.arange(n, dtype=torch.float64) for n in (3, 32, 32)), indexing="ij")
    residual = (
        0.3 * torch.sin(0.37 * i + 0.91 * j + 1.3 * c)
        + 0.2 * torch.cos(0.05 * i * j + c)
        + 0.01 * (i - 2 * j) / (c + 1)
    )
    residual, loss = residual[None].requires_grad_(), AdaptiveLoss(32).double()
    value, bands = loss(residual, torch.zeros_like(residual)), loss.transform(residual)[0].detach()
    value.backward()
    found = {
        "mean_loss": value.detach(),
        "grad_residual_l2": residual.grad.norm(),
        "grad_latent_alpha_sum": loss.latent_alpha.grad.sum(),
        "grad_latent_scale_sum": loss.latent_scale.grad.sum(),
        "coeff_sum_sq": bands.square().sum(),
        "mallat_Y_row0": bands[0, 0],
        "mallat_Y_col31": bands[0, :, 31],
        "mallat_V_diagonal": bands[2].diagonal(),
    }
    for key, expected in OFFICIAL["image"].items():
        np.testing.assert_allclose(found[key], expected, atol=1e-6, rtol=1e-6, err_msg=key)


def test_regions_of_two_steps():
    grey = torch.zeros(1, 3, 8, 18)
    grey[..., 6:] += 0.9
    grey[..., 12:] += 0.08  # 0.089 of the strongest edge: between the two thresholds.
    edge, texture, smooth = filters.region_masks(grey)[0, :, 0]
    assert edge.nonzero().flatten().tolist() == [5, 6]
    assert texture.nonzero().flatten().tolist() == [11, 12]
    assert smooth.sum() == 14
    other = grey.clone()
    other[..., :2] = 0.5
    assert filters.region_masks(grey, other)[0, 0, 0].nonzero().flatten().tolist() == [1, 2, 5, 6]
    errors = torch.full_like(grey, 0.001)
    errors[..., 5:7] = 0.01
    assert build_loss("three_psnr")(grey + errors, grey) == pytest.approx(-(0.7 * 40 + 0.3 * 60), abs=0.01)


def test_flat_patches_fall_back_to_the_plain_metric():
    flat = torch.full((1, 3, 16, 16), 0.5)
    assert build_loss("three_psnr")(flat + 0.1, flat) == pytest.approx(20 * math.log10(0.1), abs=1e-3)
    assert build_loss("three_ssim")(flat + 0.1, flat) == build_loss("ssim")(flat + 0.1, flat) > 0
