"""Losses and augmentations that count, learn, hold networks, or take keywords."""

import collections

import numpy as np
import pytest
import torch
from torch import nn

from srcaps_lib import ablate, train
from srcaps_lib.augmentations import AUGMENTATIONS
from srcaps_lib.images.resizing import resize
from srcaps_lib.losses import LOSSES, build_loss
from srcaps_lib.workbook.training.trainee import build_recipes_loss
from tests.helpers import first_jobs, interrupt, one_job, outcome, results_of, train_one


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.n = 0

    def forward(self, sr, hr):
        self.n += 1
        return (sr - hr).abs().mean() + self.n * (sr - hr).square().mean()


class Remembering:
    """No module, with a running mean, a window and a generator of its own."""

    def __init__(self):
        self.mean, self.recent, self.random = None, collections.deque(maxlen=3), np.random.default_rng(0)

    def __call__(self, sr, hr):
        error = (sr - hr).abs().mean()
        self.mean = error.detach() if self.mean is None else (self.mean + error.detach()) / 2
        self.recent.append(self.random.random())
        return error / self.mean + sum(self.recent) * (sr - hr).square().mean()


@pytest.mark.parametrize("entry", [Counting, Counting(), Remembering], ids=["class", "instance", "no module"])
def test_what_a_loss_keeps_is_kept_on_resuming(tiny, entry):
    LOSSES["mine"] = entry
    assert interrupt(tiny(loss="mine"), at_step=5).step == 4
    assert outcome(train_one(tiny(loss="mine"))) == outcome(train_one(tiny(loss="mine", output_dir="whole")))


class Perceptual(nn.Module):
    def __init__(self, freeze="eval"):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 128, 3), nn.ReLU(), nn.Conv2d(128, 128, 3, stride=4))
        self.gain = nn.Parameter(torch.ones(2))
        if freeze == "eval":
            self.features.eval()
        elif freeze == "grad":
            self.features.requires_grad_(False)

    def forward(self, sr, hr):
        return self.gain.exp().sum() * (self.features(sr) - self.features(hr)).abs().mean()


FEATURES = 3 * 128 * 9 + 128 + 128 * 128 * 9 + 128


@pytest.mark.parametrize("freeze", ["eval", "grad"])
def test_a_frozen_network_stays_frozen_and_out_of_checkpoints(brief, freeze):
    LOSSES["mine"] = Perceptual
    report = train(**brief, loss="mine", freeze=freeze)
    assert (report.runs[0] / "last.ckpt").stat().st_size < 4 * FEATURES / 2
    assert f"2 of its {FEATURES + 2:,} parameters trained" in report.show("design").body


def test_a_network_that_is_not_frozen_is_said_to_be_trained(brief):
    LOSSES["mine"] = Perceptual
    assert "was itself trained: 151," in str(train(**brief, loss="mine", freeze="no"))


def test_lpips_is_a_frozen_loss(tiny, vgg):
    run = train_one(tiny(loss="l1+0.1*lpips", patch_size=32, batch_size=1, steps=1))
    trained, total = run.loss_parameters
    assert trained == 0 and total > 14e6 and (run.folder / "last.ckpt").stat().st_size < 1e6
    assert run.history.loss_lpips.iloc[-1] > 0


def test_fft_and_charbonnier_against_numpy():
    sr, hr = torch.rand(2, 2, 3, 10, 13, dtype=torch.float64)
    error = (sr - hr).numpy()
    spectrum = np.fft.rfft2(error) / np.sqrt(10 * 13)
    assert build_loss("fft")(sr, hr).item() == pytest.approx(np.abs([spectrum.real, spectrum.imag]).mean())
    assert build_loss("charbonnier")(sr, hr).item() == pytest.approx(np.hypot(error, 1e-3).mean())
    assert build_loss("charbonnier", epsilon=0.2)(sr, hr).item() == pytest.approx(np.hypot(error, 0.2).mean())


def powered(sr, hr, power=1.0, margin=0.0):
    return ((sr - hr).abs() + margin).pow(power).mean()


def test_keywords_make_arms_and_reach_the_loss(tiny):
    LOSSES["powered"] = powered
    results = results_of(tiny(loss="powered,l2", power=[1.0, 2.0], seeds=1, start="random", steps=1))
    first_losses = results.history[results.history.step == 1].set_index("arm").loss
    assert first_losses["powered power=1"] == pytest.approx(first_losses["control"])
    assert first_losses["powered power=2"] == pytest.approx(first_losses["l2"]) != first_losses["control"]


def test_a_keyword_that_a_setting_has_taken_is_set_by_its_longer_name(tiny):
    LOSSES["powered"] = powered
    job = one_job(tiny(loss="powered", margin=0.5, loss_margin=0.25))
    assert build_recipes_loss(job.recipe)(torch.zeros(1), torch.zeros(1)) == 0.25 and job.settings.margin == 0.5


def test_a_keyword_can_be_tuned(brief):
    LOSSES["powered"] = powered
    (results,) = ablate(**brief, loss="powered", tune="power", power=2.0, seeds=1, steps=1).groups
    tuning = results.tunings["powered"]
    assert {1, 2, 4} <= set(tuning.curve) and "control" not in results.tunings
    assert results.runs["powered"][0].config.recipe.value_of("power") == tuning.value(tuning.best)


def test_a_loss_gets_the_input_and_the_share_that_is_done(tiny):
    def telling(sr, hr, lr, progress, scale):
        return {
            "l1": (sr - hr).abs().mean(),
            "done": progress,
            "side": lr.shape[3] * scale,
            "gap": (lr.mean() - hr.mean()).abs(),
        }

    LOSSES["telling"] = telling
    history = train_one(tiny(loss="telling", steps=4)).history[1:]
    assert list(history.loss_done) == [0, 0.25, 0.5, 0.75] and set(history.loss_side) == {24}
    assert history.loss_gap.max() < 0.02


def test_an_augmentation_changes_what_the_network_and_the_loss_see(tiny):
    AUGMENTATIONS["flat"] = lambda lr, hr, level=0.0: (0 * lr + level, 0 * hr + 2 * level)
    LOSSES["telling"] = lambda sr, hr, lr: {"l1": (sr - hr).abs().mean(), "lr": lr.mean(), "hr": hr.mean()}
    last = train_one(tiny(loss="telling", augmentation="flat", level=0.25)).history.iloc[-1]
    assert (last.loss_lr, last.loss_hr) == (0.25, 0.5)
    assert list(first_jobs(tiny(augmentation="none,flat"))) == ["control", "augmentation=flat"]


def test_varied_colours_keep_each_input_the_downscaling_of_its_target():
    hr = 0.02 * torch.rand(16, 3, 8, 8) + torch.tensor([0.1, 0.2, 0.3])[:, None, None]
    outcomes = set()
    for _ in range(40):
        varied_lr, varied_hr = AUGMENTATIONS["colours"](resize(hr, 2, 2), hr)
        torch.testing.assert_close(varied_lr, resize(varied_hr, 2, 2))
        outcomes |= {tuple((20 * patch.mean((1, 2))).round().tolist()) for patch in varied_hr}
    assert len(outcomes) == 6 * 2
