import json
import math
from pathlib import Path

import lpips
import numpy as np
import pytest
import torch
from scipy import ndimage, special
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from srcaps_lib import ablate, analyse, train
from srcaps_lib.errors import DataError, SettingsError, StorageError
from srcaps_lib.images import bicubic, downscale, read_image
from srcaps_lib.images.filters import region_masks
from srcaps_lib.images.resizing import quantize
from srcaps_lib.metrics import METRICS, Metric, score
from srcaps_lib.metrics.scoring import ORIENTATION_METRICS, flip_map
from srcaps_lib.workbook.data.sources import built_in_photo
from srcaps_lib.workbook.settings import Settings
from srcaps_lib.workbook.studies.evaluation import compare_methods
from srcaps_lib.workbook.workers import completion
from tests.helpers import FIXTURES, picture, tensor

REFERENCE = json.loads((FIXTURES / "scores.json").read_text())
SSIM_OPTIONS = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 255}


@pytest.mark.parametrize("entry", REFERENCE)
def test_reference_scores(entry, real_data):
    method, dataset, scale = entry.split()
    methods = "bicubic" if method == "bicubic" else real_data / method
    settings = Settings(methods=methods, test_data=real_data / dataset, scale=scale, protocols=list(REFERENCE[entry]))
    named = {metric for values in REFERENCE[entry].values() for metric in values}
    means = compare_methods(settings.changed(metrics=sorted(named))).summary.set_index(["protocol", "metric"])["mean"]
    for protocol, values in REFERENCE[entry].items():
        for metric, expected in values.items():
            assert means[protocol, metric] == pytest.approx(expected, abs=0.01 if metric == "psnr" else 0.0005)


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_against_scikit_image(scale):
    hr = picture(48, 60, scale)
    sr = hr // 16 * 16
    cut = (slice(scale, -scale), slice(scale, -scale))
    first, second = (rgb2ycbcr(image)[..., 0][cut] for image in (hr, sr))
    y, rgb = (score(tensor(sr), tensor(hr), scale, protocol) for protocol in ("y", "rgb"))
    similarity, similarity_map = structural_similarity(first, second, full=True, **SSIM_OPTIONS)
    edges = region_masks(*(tensor(image[cut])[None] for image in (hr, sr)))[0, 0, 5:-5, 5:-5].bool()
    assert y["psnr"] == pytest.approx(peak_signal_noise_ratio(first, second, data_range=255), abs=1e-3)
    assert y["ssim"] == pytest.approx(similarity, abs=1e-5)
    assert y["three_ssim"] == pytest.approx(similarity_map[5:-5, 5:-5][edges.numpy()].mean(), abs=1e-5)
    assert rgb["psnr"] == pytest.approx(peak_signal_noise_ratio(hr, sr), abs=1e-3)
    assert rgb["ssim"] == pytest.approx(structural_similarity(hr, sr, channel_axis=2, **SSIM_OPTIONS), abs=1e-5)


def test_ms_ssim_is_missing_under_161_px_and_the_rest_stand():
    for side, missing in ((160, True), (161, False)):
        hr = tensor(picture(side, 170))
        values = score(hr * 0.9, hr, 1, "rgb")
        assert math.isnan(values.pop("ms_ssim")) == missing
        assert np.isfinite(list(values.values())).all()


def test_outputs_are_clamped_and_rounded_and_references_cropped():
    hr = tensor(picture(50, 51) // 128 * 255)
    sr = (hr * 1.2 - 0.1)[:, :48, :48]
    assert score(sr, hr, 4, "rgb", ["psnr", "ssim", "flip"]) == {"psnr": math.inf, "ssim": 1, "flip": 0}


@pytest.mark.parametrize("spoil", [lambda x: x * math.nan, lambda x: x[:1], lambda x: x.byte(), lambda x: x[:, :40]])
def test_unusable_images_are_refused(spoil):
    hr = tensor(picture())
    with pytest.raises(DataError):
        score(spoil(hr), hr)


def test_flip_is_where_the_error_is():
    hr = tensor(picture(48, 80))
    sr = hr.clone()
    sr[:, :10, :10] = 0
    errors = flip_map(sr, hr)
    assert errors[:10, :10].mean() > 0.5 and errors[30:].max() == 0


def test_error_by_orientation():
    y, x = torch.meshgrid(torch.arange(40), torch.arange(120), indexing="ij")
    strips = [y[:, :40] // 10, x[:, :40] // 10, (x + y)[:, :40] // 14]
    hr = (torch.cat(strips, dim=0) % 2 * 100 + 50).expand(3, -1, -1) / 255
    errors = torch.tensor([2, 4, 16]).repeat_interleave(40)[:, None] / 255
    values = score(hr + errors, hr, 2, "y", ORIENTATION_METRICS)
    assert values["psnr_horizontal"] > values["psnr_vertical"] - 1 > values["psnr_diagonal"]
    assert values["psnr_diagonal"] == pytest.approx(20 * math.log10(255 / (16 * 219 / 255)), abs=0.3)
    assert values["diagonal_gap"] < -8
    stripes = score(hr[:, :40] + errors[:40], hr[:, :40], 2, "y", ORIENTATION_METRICS)
    assert stripes["psnr_horizontal"] == pytest.approx(20 * math.log10(255 / (2 * 219 / 255)), abs=0.01)
    assert math.isnan(stripes["psnr_vertical"])


def absolute_error(sr, hr):
    return (sr - hr).abs().mean() * FACTOR[0]


FACTOR = [255]


def test_a_registered_metric_scores_finished_runs_and_can_decide(brief, monkeypatch):
    before = ablate(**brief, loss="l2")
    monkeypatch.setattr(completion, "train", lambda *arguments: pytest.fail("trained again"))
    monkeypatch.setitem(METRICS, "mae", Metric(absolute_error, higher_is_better=False))
    report = ablate(**brief | {"protocols": "rgb"}, loss="l2", primary_metric="mae")
    hr = read_image("test/0.png")
    expected = (quantize(bicubic(downscale(hr, 4), 4)) - hr).abs().mean().item() * 255
    assert report.scores.query("metric == 'mae'").value.iloc[0] == pytest.approx(expected, rel=1e-5)
    assert report.summary.metric[0] == "mae" and "mae (RGB) ↓" in report.save_report().read_text()
    assert "mae" not in before.save_report().read_text().split("base64")[0]

    monkeypatch.setitem(globals(), "FACTOR", [510])
    assert "lacks current rgb/mae" in str(analyse(preset="smoke", primary_metric="rgb/mae"))
    doubled = ablate(**brief | {"protocols": "rgb"}, loss="l2", primary_metric="mae").summary
    assert list(doubled["mean"][:3]) == pytest.approx(list(2 * report.summary["mean"][:3]))


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (absolute_error, "higher_is_better"),
        (Metric(lambda sr, hr: sr[0, 2].mean(), higher_is_better=True), "protocols"),
    ],
)
def test_an_unusable_metric_is_refused_before_training(brief, monkeypatch, entry, message):
    monkeypatch.setitem(METRICS, "mine", entry)
    with pytest.raises(SettingsError, match=message):
        ablate(**brief)
    assert not Path("outputs/runs").exists()


def test_metrics_chooses_what_is_scored(brief):
    report = train(**brief | {"protocols": "y,rgb"}, metrics="SSIM,flip")
    assert report.groups[0].measures == [("test", "y", "ssim"), ("test", "rgb", "ssim"), ("test", "rgb", "flip")]
    assert "FLIP" in report.save_report().read_text()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_lpips_is_the_packages_own(vgg):
    hr, sr = tensor(picture()), tensor(picture() // 32 * 32)
    theirs = lpips.LPIPS(net="vgg", pnet_rand=True, pretrained=False, verbose=False)
    packaged = torch.load(Path(lpips.__file__).parent / "weights/v0.1/vgg.pth", "cpu", weights_only=False)
    assert not theirs.load_state_dict(packaged, strict=False).unexpected_keys
    for ours, layer in zip(theirs.net.parameters(), vgg.values(), strict=True):
        ours.data = layer
    expected = theirs(2 * sr[None] - 1, 2 * hr[None] - 1).item()
    assert expected > 1e-4 and score(sr, hr, 4, "rgb", ["lpips"])["lpips"] == pytest.approx(expected, rel=1e-4)


def test_lpips_without_its_weights_says_so_before_training(brief, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(StorageError, match=r"Save https://huggingface.co/.* as .*data/vgg16/model.safetensors"):
        ablate(**brief | {"protocols": "rgb"}, primary_metric="lpips")
    assert not Path("outputs/runs").exists()


MEAN_OF_FOUR = np.full((2, 2), 0.25)


def haarpsi_by_the_paper(first, second):
    """Reisenhofer et al. 2018, with the constants and the MATLAB alignment of their code. Images are (3, H, W)."""

    def filtered(plane, kernel):
        return ndimage.convolve(plane, kernel, mode="constant")

    def planes(image):
        yiq = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
        return [filtered(plane, MEAN_OF_FOUR)[::2, ::2] for plane in np.tensordot(yiq, 255 * image.double().numpy(), 1)]

    def similarity(a, b, kernel):
        a, b = abs(filtered(a, kernel)), abs(filtered(b, kernel))
        return (2 * a * b + 30) / (a**2 + b**2 + 30)

    (y1, i1, q1), (y2, i2, q2) = planes(first), planes(second)
    wavelets = [np.outer(np.repeat([-1, 1], side // 2), np.ones(side)) / side for side in (2, 4, 8)]
    maps, weights = [], []
    for fine, middle, coarse in (wavelets, [kernel.T for kernel in wavelets]):
        maps.append((similarity(y1, y2, fine) + similarity(y1, y2, middle)) / 2)
        weights.append(np.maximum(abs(filtered(y1, coarse)), abs(filtered(y2, coarse))))
    maps.append((similarity(i1, i2, MEAN_OF_FOUR) + similarity(q1, q2, MEAN_OF_FOUR)) / 2)
    mean = np.average(special.expit(4.2 * np.array(maps)), weights=[*weights, sum(weights) / 2])
    return (special.logit(mean) / 4.2) ** 2


def test_piqs_metrics_are_the_published_ones_and_are_scored_only_when_named():
    """FSIMc and GMSD are those of pyiqa 0.1.16, which is calibrated on the authors' MATLAB. VIFp is sewar 0.4.10's."""
    hr = read_image(built_in_photo("astronaut.png"))
    sr = quantize(bicubic(downscale(hr, 4), 4))
    expected = {"fsim": 0.9258, "gmsd": 0.1117, "vif": 0.41759, "haarpsi": haarpsi_by_the_paper(sr, hr)}
    assert score(sr, hr, 4, "rgb", expected) == pytest.approx(expected, abs=2e-4)
    assert not expected.keys() & score(sr[:, :48, :48], hr[:, :48, :48], 4, "rgb").keys()


@pytest.mark.parametrize("name", ["fsim", "gmsd", "haarpsi", "vif"])
def test_piqs_metrics_take_their_least_size_and_prefer_the_closer_picture(name):
    side, sign = METRICS[name].least_side, 1 if METRICS[name].higher_is_better else -1
    hr = tensor(picture(side, side + 1))
    near, far = (score(hr + size * torch.randn_like(hr), hr, 1, "rgb", [name])[name] for size in (0.01, 0.3))
    assert sign * (near - far) > 0
