"""The small library by itself: no setting, no folder."""

import copy
import subprocess
import sys

import pytest
import torch
from torch import nn

from srcaps_lib.errors import DataError
from srcaps_lib.fit import fit
from srcaps_lib.losses import build_loss
from srcaps_lib.optimizers import Muon, build_optimizer, cosine
from srcaps_lib.patches import Patches, pairs_of
from tests.helpers import picture, tensor, tiny_model


def upscaler():
    return nn.Sequential(nn.Conv2d(3, 12, 3, padding=1), nn.PixelShuffle(2))


def some_batches(count=3):
    return [(torch.rand(2, 3, 5, 5), torch.rand(2, 3, 10, 10)) for _ in range(count)]


def test_it_is_the_textbook_loop_and_repeats_a_list():
    ours, batches = upscaler(), some_batches()
    theirs, expected = copy.deepcopy(ours), []
    optimizer = torch.optim.Adam(theirs.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 7)
    for lr, hr in (batches * 3)[:7]:
        optimizer.zero_grad()
        expected.append(nn.functional.mse_loss(theirs(lr), hr))
        expected[-1].backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), 0.1)
        optimizer.step(), scheduler.step()
    losses = fit(
        ours, nn.MSELoss(), torch.optim.Adam(ours.parameters(), 0.01), batches, 7, schedule=cosine, gradient_clip=0.1
    )
    torch.testing.assert_close(losses, torch.stack(expected))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_loss_and_an_augmentation_get_what_they_name():
    network, batches, seen = upscaler(), some_batches(1), []

    def loss(sr, hr, progress, lr):
        seen.append((progress, lr.max().item()))
        return {"first": sr.mean(), "second": hr.mean()}

    def augmentation(lr, hr, progress):
        return torch.full_like(lr, 2 * progress), hr

    fit(network, loss, torch.optim.SGD(network.parameters()), batches, 4, augmentation=augmentation, first_step=1)
    assert seen == [(0.25, 0.5), (0.5, 1), (0.75, 1.5)]


def test_batches_that_run_out_are_an_error():
    network = upscaler()
    with pytest.raises(DataError, match="ran out"):
        fit(network, nn.L1Loss(), torch.optim.SGD(network.parameters()), iter(some_batches()), 4)


def test_our_network_loss_optimiser_and_patches_train_together():
    network, patches = tiny_model(scale=2), Patches(pairs_of([tensor(picture())], 2), patch_size=16, batch_size=4)
    losses = fit(network, build_loss("sobel_l1"), build_optimizer("Muon", network, 5e-3), patches, 30)
    assert losses[-5:].mean() < 0.6 * losses[:5].mean()


def test_it_imports_nothing_of_the_machinery_and_no_library_before_its_use():
    code = "import sys; from srcaps_lib import augmentations, fit, losses, metrics, patches; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "srcaps_lib.models" in loaded
    assert not [
        name for name in loaded if name.startswith(("srcaps_lib.workbook", "kornia", "piq", "seaborn", "pandas"))
    ]


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.inner, self.depthwise = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 3, groups=8)
        self.attention, self.norm, self.table = nn.MultiheadAttention(8, 2), nn.LayerNorm(8), nn.Embedding(9, 8)
        self.position_bias, self.gain = nn.Parameter(torch.ones(9, 8)), nn.Parameter(torch.ones(1, 8, 1, 1))
        self.spectral = nn.Parameter(torch.ones(8, 8, 2, dtype=torch.complex64))


def test_muon_takes_the_inner_matrices_and_decay_reaches_every_layers_weights():
    network = Mixed()
    names = {weights: name for name, weights in network.named_parameters()}
    matrices = {"inner.weight", "attention.in_proj_weight", "attention.out_proj.weight"}
    assert {names[weights] for weights in Muon.groups_of(network)[0]["params"]} == matrices
    for weights in names:
        weights.data.fill_(1)
        weights.grad = torch.zeros_like(weights)
    build_optimizer("Muon", network, 0.1, weight_decay=0.5).step()
    decayed = {name for weights, name in names.items() if not (weights == 1).all()}
    assert decayed == matrices | {"head.weight", "depthwise.weight", "spectral"}


@pytest.mark.parametrize("name", ["Muon", "AdamW"])
def test_complex_weights_and_a_losss_own_move_as_under_torchs_adamw(name):
    network, loss = nn.ParameterList([torch.randn(4, 4, 2, dtype=torch.complex64)]), nn.ParameterList([torch.randn(3)])
    theirs = [weights.detach().clone() for weights in (*network, *loss)]
    groups = [{"params": theirs[:1], "weight_decay": 0.5}, {"params": theirs[1:], "lr": 0.01, "weight_decay": 0}]
    optimizers = (
        build_optimizer(name, network, 0.1, 0.95, loss, 0.01, weight_decay=0.5),
        torch.optim.AdamW(groups, 0.1, (0.9, 0.95)),
    )
    for _ in range(3):
        for first, second in zip((*network, *loss), theirs, strict=True):
            first.grad = second.grad = torch.randn_like(first)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close([*network, *loss], theirs)


def test_the_optimizers_own_rate_counts_also_when_it_is_changed():
    network = nn.Linear(1, 1, bias=False)
    optimizer, batch = torch.optim.SGD(network.parameters(), 1.0), (torch.ones(1, 1), torch.ones(1, 1))
    scheduler, start = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.1), network.weight.item()

    def slope(sr, hr):
        return {"slope": sr, "later": 0.0}

    fit(network, slope, optimizer, [batch], 2, after_step=lambda *_: scheduler.step())
    fit(network, slope, optimizer, [batch], 1, schedule=lambda step, steps: 0.5)
    assert start - network.weight.item() == pytest.approx(1 + 0.1 + 0.01 * 0.5)
