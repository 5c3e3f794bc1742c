"""Arms differ in the idea alone: they share their starting weights, their random numbers and their kind of start."""

import random

import numpy as np
import pytest
import torch
from torch import nn

from srcaps_lib import ablate
from srcaps_lib.augmentations import AUGMENTATIONS
from srcaps_lib.errors import SettingsError
from srcaps_lib.losses import LOSSES
from srcaps_lib.models import MODELS, VARIANTS
from srcaps_lib.workbook.networks.building import network_at_start
from tests.helpers import first_jobs, one_job, outcome, results_of, train_one
from tests.own_code.networks import Correcting, Plain, StartedAgain, WeightNormed, WithDrawnParameters, interpolated


def starts(request, seed=0):
    return [network_at_start(job.recipe, seed).state_dict() for job in first_jobs(request).values()]


@pytest.mark.parametrize("network", [Plain, StartedAgain, WeightNormed, WithDrawnParameters])
def test_an_added_layer_leaves_the_others_alone(tiny, network):
    MODELS["mine"] = network
    request = tiny(model="mine", extra=[False, True], start="random")
    (without, with_extra), (other_seed, _) = starts(request), starts(request, seed=1)
    assert len(with_extra) > len(without)
    for name, values in without.items():
        assert torch.equal(values, with_extra[name]) and not torch.equal(values, other_seed[name]), name


def test_weights_keep_the_distribution_that_their_own_code_gives(tiny):
    MODELS["mine"] = StartedAgain
    weights, _ = starts(tiny(model="mine", extra=[False, True], start="random"))
    assert weights["last.weight"].std() == pytest.approx(0.1, rel=0.05)
    assert not torch.equal(weights["last.weight"].flatten()[:9], weights["first.weight"].flatten()[:9])


@pytest.mark.parametrize("model", ["srcaps", "edsr", "rcan", "rdn"])
def test_a_deeper_network_shares_the_layers_that_both_have(tiny, model):
    shallow, deep = starts(tiny(model=model, blocks=[2, 3], start="random"))
    shared = [name for name in shallow if name.startswith(("head", "body", "tail.upnet"))]
    assert shared and all(torch.equal(shallow[name], deep[name]) for name in shared)


def draws():
    return random.random() * np.random.rand() * torch.rand(()).item()


def test_a_seed_fixes_all_three_generators_and_leaves_the_callers_alone(tiny):
    LOSSES["noisy"] = lambda sr, hr: (sr - hr).abs().mean() + draws() * (sr - hr).square().mean()
    runs = []
    for callers_seed in (1, 2):
        random.seed(callers_seed), np.random.seed(callers_seed)
        runs.append(train_one(tiny(loss="noisy", output_dir=f"under-{callers_seed}")))
        assert random.random() == random.Random(callers_seed).random()
    assert outcome(runs[0]) == outcome(runs[1])


def test_what_an_idea_draws_does_not_shift_what_both_arms_draw(tiny):
    def drawing_hook(network):
        network.head.register_forward_hook(lambda layer, given, output: output + 0 * draws())

    LOSSES["noisy"] = lambda sr, hr: draws() * (sr - hr).abs().mean()
    VARIANTS["drawing"] = drawing_hook
    AUGMENTATIONS["drawing"] = lambda lr, hr: (lr + 0 * draws(), hr)
    results = results_of(tiny(control_loss="noisy", variant="drawing", augmentation="none,drawing", seeds=1))
    assert list(results.effects.difference) == [0, 0]


def validation_at_start(report):
    history = report.groups[0].history
    return history[history.step == 0].groupby("arm").validation_psnr.mean()


def test_a_network_that_can_interpolate_begins_as_its_control_does(brief):
    MODELS["mine"] = Correcting
    report = ablate(**brief, model="srcaps,mine", seeds=1, steps=1)
    assert np.ptp(validation_at_start(report)) < 1.5 < 25 < validation_at_start(report).min()
    assert "interpolating start" in str(report)


class Ending(Plain):
    """Ways in which the correction to an interpolated input can end."""

    def __init__(self, upscale=4, ending="plain"):
        super().__init__(upscale)
        self.ending, self.gate, self.after = ending, nn.Parameter(torch.zeros(1)), nn.Conv2d(3, 3, 1, bias=False)
        self.after.requires_grad_(ending != "frozen")
        if ending == "identity":
            nn.init.dirac_(self.after.weight)

    def forward(self, image):
        base, correction = interpolated(image, 4), super().forward(image)
        return {
            "plain": base + correction,
            "gated": base + self.gate * correction,
            "frozen": base + self.after(correction),
            "identity": self.after(base + correction),
            "refined": base + correction + self.after(base + correction),
        }[self.ending]


@pytest.mark.parametrize("ending", ["plain", "gated", "frozen", "identity", "refined"])
def test_the_start_interpolates_and_can_learn_however_the_network_ends(tiny, ending):
    MODELS["mine"], image = Ending, torch.rand(1, 3, 9, 9)
    job = one_job(tiny(model="mine", ending=ending))
    network = network_at_start(job.recipe, 0)
    torch.testing.assert_close(network(image), interpolated(image, 4))
    assert not torch.equal(
        train_one(tiny(model="mine", ending=ending)).read_weights()["first.weight"], network.first.weight
    )


def test_if_one_arm_cannot_interpolate_all_start_at_random(brief):
    MODELS["mine"] = Plain
    report = ablate(**brief, model="srcaps,mine", seeds=1, steps=1)
    assert validation_at_start(report).max() < 15 and report.settings.start == "random"
    assert "Every arm starts from random weights, since mine" in str(report) and "random start" in str(report)


@pytest.mark.parametrize("variant", ["interpolation_skip", "no_capsules", "squeezed"])
def test_a_variant_that_wrecks_trained_weights_is_refused(tiny, variant):
    VARIANTS["squeezed"] = lambda network: network.tail.upnet.steps[0].register_forward_hook(lambda *io: io[2] / 2)
    with pytest.raises(SettingsError, match="wrecks the weights of pretrained"):
        first_jobs(tiny(start="pretrained", variant=variant))


@pytest.mark.parametrize("start", ["pretrained", "interpolating"])
def test_a_layer_that_begins_as_the_identity_keeps_the_start(tiny, start):
    def activated(network):
        network.tail.upnet.steps[0] = nn.Sequential(network.tail.upnet.steps[0], nn.PReLU(init=1.0))

    VARIANTS["activated"] = activated
    jobs, image = first_jobs(tiny(start=start, variant="activated")).values(), torch.rand(1, 3, 9, 9)
    torch.testing.assert_close(*(network_at_start(job.recipe, 0, job.trained)(image) for job in jobs))
    assert {job.recipe.budget.start for job in jobs} == {"interpolating"}
