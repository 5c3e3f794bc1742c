from pathlib import Path

import pytest
import torch
from torch import nn

from srcaps_lib import evaluate
from srcaps_lib.losses import LOSSES
from srcaps_lib.models import MODELS, VARIANTS, build_model
from srcaps_lib.runs import behaviour
from srcaps_lib.upscale import load_model, upscale
from tests.helpers import one_job, train_one


@pytest.fixture
def define(monkeypatch):
    """Runs source text as a cell would, and registers its `mine`."""

    def run(registry, source):
        path = Path(f"cell{len(list(Path().glob('cell*')))}.py").resolve()
        path.write_text(source)
        namespace = {"__name__": "__main__", "torch": torch, "nn": nn, "LOSSES": LOSSES}
        exec(compile(source, str(path), "exec"), namespace)
        monkeypatch.setitem(registry, "mine", namespace["mine"])

    return run


LOSS_EDITS = {
    "a global": ("p = 2\ndef mine(sr, hr): return (sr - hr).abs().pow(p).mean()", "p = 2", "p = 3"),
    "a helper": ("def f(x): return x.mean()\ndef mine(sr, hr): return f((sr - hr).abs())", "x.mean", "x.sum"),
    "a range": ("r = range(1, 3)\ndef mine(a, b): return sum((a - b)[..., ::k].abs().mean() for k in r)", "3", "4"),
    "an alias": ("mine = LOSSES['l2']", "l2", "ssim"),
    "a named sum": ("mine = 'l1+0.1*l2'", "0.1", "0.2"),
    "an epsilon": ("e = 1e-6\ndef mine(sr, hr): return ((sr - hr) ** 2 + e).sqrt().mean()", "1e-6", "1e-8"),
    "the gradient alone": ("f = torch.clone\ndef mine(a, b): return ((a - b) * f(a - b)).mean()", "clone", "detach"),
    "a branch that no probe takes": ("def mine(sr, hr): return (sr - hr).abs().mean() * (len(sr) < 50)", "50", "60"),
    "a module": ("class mine(nn.Module):\n def forward(self, sr, hr): return (sr - hr).abs().mean() * 2", "2", "3"),
}
MODEL = """
width = 4
class mine(nn.Module):
    sizes = {"tiny": {"kernels": (3, 5), "activation": nn.Tanh}}
    def __init__(self, scale, kernels=(1,), activation=nn.ReLU, hidden=4):
        super().__init__()
        assert isinstance(kernels, tuple)
        self.scale = 0.1
        convs = (nn.Conv2d(3, 3, side, padding="same") for side in kernels)
        last = nn.Conv2d(3, hidden + width, 1), activation(), nn.Conv2d(hidden + width, 3 * scale**2, 1)
        self.layers = nn.Sequential(*convs, *last, nn.PixelShuffle(scale))
    def forward(self, image):
        return self.scale * self.layers(image)
"""
VARIANT = "r = 0.5\ndef mine(network):\n for block in network.body: block.residual_scale = r"
EDITS = {name: ("loss", *edit) for name, edit in LOSS_EDITS.items()}
EDITS |= {
    "a model's global": ("model", MODEL, "width = 4", "width = 5"),
    "a variant": ("variant", VARIANT, "0.5", "0.4"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_edited_code_gets_its_own_run_and_the_old_one_is_found_again(tiny, define, edit):
    kind, source, before, after = EDITS[edit]
    registry = {"loss": LOSSES, "model": MODELS, "variant": VARIANTS}[kind]
    define(registry, source)
    first = train_one(tiny(**{kind: "mine"}, steps=1))
    define(registry, source.replace(before, after))
    assert not one_job(tiny(**{kind: "mine"}, steps=1)).run.is_started
    define(registry, f"# A comment.\n{source}  # Another.")
    assert one_job(tiny(**{kind: "mine"}, steps=1)).run == first


@pytest.mark.parametrize(
    ("target", "value"),
    [
        ("srcaps_lib.images.ssim._SCALE_WEIGHTS", (0.1, 0.2, 0.3, 0.2, 0.2)),
        ("srcaps_lib.models.routing._TINY", 0.01),
        ("srcaps_lib.models.network.SUPERVISION_WEIGHTS", (0.5, 0.4, 1)),
        ("srcaps_lib.models.upnet._TAPS", {2: ((0.25, 0.75, 0), (0, 0.75, 0.25))}),
    ],
)
def test_an_edit_inside_the_library_trains_again_but_the_old_run_opens(tiny, monkeypatch, target, value):
    settings = tiny(loss="ms_ssim", variant="multi_scale", steps=1)
    old = train_one(settings)
    monkeypatch.setattr(target, value)
    new = train_one(settings)
    assert new != old and one_job(settings).run == new
    said = str(evaluate(methods=old.folder, test_data="test", metrics="psnr"))
    assert ("network has changed" in said) == ("models" in target)


@pytest.mark.parametrize(
    "source",
    [
        "import tqdm\nbar = tqdm.tqdm(total=9)\ndef mine(sr, hr):\n bar.update()\n return (sr - hr).abs().mean()",
        "import pandas\nw = pandas.Series({'a': 2.0})\ndef mine(sr, hr): return w['a'] * (sr - hr).abs().mean()",
        "import random\ndef mine(sr, hr): return (sr - hr).abs().mean() * random.random() * torch.rand(())",
    ],
)
def test_what_a_loss_merely_refers_to_does_not_retrain_it(tiny, define, source):
    define(LOSSES, source)
    first = train_one(tiny(loss="mine", steps=1))
    define(LOSSES, source)
    assert one_job(tiny(loss="mine", steps=1)).run == first


def test_a_models_own_sizes_options_and_scale_survive(tiny, define):
    define(MODELS, MODEL)
    assert build_model("mine", 3).scale == 0.1
    model = load_model(train_one(tiny(model="mine", hidden=2)).folder)
    assert [layer.kernel_size[0] for layer in model.layers[:2]] == [3, 5] and isinstance(model.layers[3], nn.Tanh)
    assert (model.scale, model.layers[2].out_channels) == (0.1, 6)
    assert upscale(model, torch.rand(3, 5, 6)).shape == (3, 20, 24)
    assert one_job(tiny(model="mine", kernels="5,7")).recipe.build().layers[1].kernel_size == (7, 7)


def test_rounding_is_no_change_and_probing_disturbs_no_generator():
    state = torch.get_rng_state()
    found = behaviour.of_entry("model", "srcaps")
    assert torch.equal(state, torch.get_rng_state())
    for factor, agrees in ((1 + 3e-6, True), (1 + 1e-3, False)):
        assert behaviour.agree(found, {name: [factor * x for x in values] for name, values in found.items()}) == agrees


@pytest.mark.parametrize("entry", [name for name in behaviour.format_1() if not name.startswith("metric")])
def test_the_library_computes_what_it_did_in_format_1(entry):
    """If this fails on purpose, remove the entry from the table: runs of format 1 that use it are then not reused."""
    assert behaviour.agree(behaviour.of_entry(*entry.split()), behaviour.format_1()[entry])
