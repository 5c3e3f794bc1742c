import sys
from importlib import import_module
from pathlib import Path

import cloudpickle
import pytest
import torch
from torch import nn

from srcaps_lib import evaluate
from srcaps_lib.errors import SettingsError
from srcaps_lib.losses import LOSSES
from srcaps_lib.models import MODELS, VARIANTS, build_model
from srcaps_lib.upscale import load_model, upscale
from srcaps_lib.workbook.networks.building import network_at_start
from srcaps_lib.workbook.own_code.fingerprints import fingerprint
from srcaps_lib.workbook.own_code.registries import REGISTRIES
from srcaps_lib.workbook.studies import planning
from srcaps_lib.workbook.training.trainee import fingerprint_of
from tests.helpers import interrupt, one_job, only, results_of, train_one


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
        ("srcaps_lib.models.capsules._TINY", 0.01),
        ("srcaps_lib.models.network.SUPERVISION_WEIGHTS", (0.5, 0.4, 1)),
        ("srcaps_lib.optimizers._WARM_UP", 0.3),
        ("srcaps_lib.optimizers._BETA1", 0.5),
        ("srcaps_lib.patches._PATCH_STREAM", 7),
        ("srcaps_lib.fit._endless", lambda batches: iter(batches)),
        ("srcaps_lib.models.upnet._TAPS", {2: ((0.25, 0.75, 0), (0, 0.75, 0.25))}),
    ],
)
def test_an_edit_inside_the_library_trains_again_but_the_old_run_opens(tiny, monkeypatch, capsys, target, value):
    settings = tiny(loss="ms_ssim", variant="multi_scale", steps=1)
    old = train_one(settings)
    monkeypatch.setattr(target, value)
    new = train_one(settings)
    assert new != old and one_job(settings).run == new
    said = capsys.readouterr().out
    assert said.index("-p reuse any") < said.index("this has changed: ") < said.rindex(target.rpartition(".")[2])
    assert load_model(old.folder).scale == 4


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
    assert network_at_start(one_job(tiny(model="mine", kernels="5,7")).recipe, 0).layers[1].kernel_size == (7, 7)


@pytest.mark.parametrize(
    "target",
    [
        "images.ssim._SIGMA",
        "images.filters._EPSILON",
        "losses.adaptive._LEAST_SCALE",
        "models.wdsr._EXPANSION",
        "models.capsules.ConvBlock",
        "optimizers.MUON_MOMENTUM",
        "optimizers._orthogonalised",
        "workbook.data.degradation._LIMITS",
        "workbook.training.running._HISTORY_ROWS",
    ],
)
def test_an_edit_to_code_that_the_recipe_never_reaches_is_none(tiny, monkeypatch, target):
    recipe = one_job(tiny(optimizer="Adam")).recipe
    before = fingerprint_of(recipe).pieces
    monkeypatch.setattr(f"srcaps_lib.{target}", 3)
    assert fingerprint_of(recipe).pieces == before


SOURCE = """
import torch

def mine(sr, hr, power=2):
    return torch.mean((sr - hr) ** power, dim=(0, 1, 2, 3))
"""


def pieces_of(tmp_path, source, saved=None):
    path, namespace = tmp_path / f"{len(list(tmp_path.iterdir()))}.py", {"__name__": "__main__"}
    path.write_text(saved or source)
    exec(compile(source, str(path), "exec"), namespace)
    return fingerprint({"loss": namespace["mine"]}).pieces


def test_only_the_meaning_of_the_source_counts(tmp_path):
    reworded = SOURCE.replace("power=2):", 'power: int = 2) -> "torch.Tensor":\n    """Why."""').replace(
        ", dim", ",  # So.\n dim"
    )
    assert pieces_of(tmp_path, reworded) == pieces_of(tmp_path, SOURCE)
    assert pieces_of(tmp_path, SOURCE.replace("sr - hr", "sr + hr")) != pieces_of(tmp_path, SOURCE)


def test_a_file_that_was_edited_after_loading_does_not_pass_for_its_new_text(tmp_path):
    edited = SOURCE.replace("sr - hr", "sr + hr")
    assert pieces_of(tmp_path, SOURCE, saved=edited) != pieces_of(tmp_path, edited)


def test_an_edit_that_a_kernel_has_not_loaded_is_refused(tiny, monkeypatch):
    Path("stale.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(planning, "is_interactive", lambda: True)
    monkeypatch.setitem(sys.modules, "stale", import_module("stale"))
    LOSSES["mine"] = sys.modules["stale"].mine
    first = one_job(tiny(loss="mine"))
    Path("stale.py").write_text(f"{SOURCE}  # A comment.")
    assert one_job(tiny(loss="mine")).run == first.run
    Path("stale.py").write_text(f"{SOURCE} + 1".replace("\n + 1", " + 1"))
    with pytest.raises(SettingsError, match=r"stale\.py was edited after this kernel loaded it. Restart"):
        one_job(tiny(loss="mine"))
    del sys.modules["stale"]


@pytest.mark.parametrize(
    "reads",
    [
        "float(open('weight.txt').read())",
        "float((pathlib.Path('folder') / 'weight.txt').read_text())",
        "float(open(file).read())",
        "float(os.environ['THE_WEIGHT'])",
        "float(os.getenv(KEY))",
    ],
)
def test_a_file_or_an_environment_variable_that_the_code_names_is_a_value(tiny, define, monkeypatch, reads):
    head = "import os, pathlib\nKEY = 'THE_WEIGHT'\ndef mine(sr, hr, file=''):\n"
    define(LOSSES, f"{head} return (sr - hr).abs().mean() * {reads}")
    Path("folder").mkdir()
    runs = []
    for weight in ("1", "2", "1"):
        monkeypatch.setenv("THE_WEIGHT", weight)
        for path in ("weight.txt", "folder/weight.txt"):
            Path(path).write_text(weight)
        runs.append(one_job(tiny(loss="mine", **{"file": "weight.txt"} if "file" in reads else {})).run)
    assert runs[0] == runs[2] != runs[1]


def test_a_file_that_the_code_logs_to_is_no_value(tiny, define):
    define(
        LOSSES, "def mine(sr, hr):\n print(1, file=open('log.txt', 'a'), flush=True)\n return (sr - hr).abs().mean()"
    )
    assert train_one(tiny(loss="mine", steps=2)) == one_job(tiny(loss="mine", steps=2)).run


def test_a_compiled_module_is_the_same_when_it_is_made_again(define):
    def pieces():
        torch.manual_seed(0)
        define(LOSSES, "teacher = torch.compile(nn.Conv2d(3, 3, 1))\ndef mine(sr, hr): return teacher(sr).mean()")
        return LOSSES["mine"], fingerprint({"loss": LOSSES["mine"]}).pieces

    (_, first), (_, second) = pieces(), pieces()
    assert first == second and any("Conv2d" in name for name in first)


def test_reuse_any_takes_and_resumes_what_other_code_made_and_says_so(tiny, monkeypatch):
    finished, unfinished = train_one(tiny(seed=0)), interrupt(tiny(seed=1), at_step=5)
    with monkeypatch.context() as edit:
        edit.setattr("srcaps_lib.optimizers._WARM_UP", 0.3)
        results = results_of(tiny(loss="l2", seeds=3, reuse="any"))
        assert results.runs["control"][:2] == [finished, unfinished] and not results.failures
        assert "resumed at step 4" in (unfinished.folder / "train.log").read_text()
        assert "2 of the 6 runs were made by other code" in only(results.notes) and "_WARM_UP" in results.notes[0]
        assert one_job(tiny(seed=1)).run != unfinished
    # Half of it is the work of each, so neither may take it for its own.
    assert one_job(tiny(seed=0)).run == finished and not one_job(tiny(seed=1)).run.is_started


def test_weights_whose_code_now_computes_something_else_are_not_scored(tiny, monkeypatch):
    run = train_one(tiny(start="random"))
    monkeypatch.setattr("srcaps_lib.models.capsules._TINY", 10.0)
    assert "has changed" in only(load_model(run.folder).notes)
    with pytest.raises(SettingsError, match="has changed"):
        evaluate(methods=run.folder, test_data="test")
    assert train_one(tiny(start="random", reuse="any")) == run  # Its stored scores are still its own.
    assert (
        "no longer compute"
        in only(results_of(tiny(start="random", reuse="any", test_data="validation"), "train").failures).failure
    )


def test_an_edit_is_not_blamed_on_the_names_that_it_uses():
    def pieces(body):
        code = {"torch": torch, "GAIN": 2, "__name__": "__main__"}
        exec(f"def helper(x): return {body}\ndef mine(x): return torch.abs(GAIN * helper(x))", code)
        return fingerprint({"loss": code["mine"]}).pieces

    before, after = pieces("x"), pieces("torch.sqrt(GAIN * x)")
    assert [name for name in after if after[name] != before[name]] == ["helper of the loss"]


def test_every_entry_is_the_same_after_its_way_to_a_worker():
    for registry in REGISTRIES.values():
        sent = fingerprint(registry).pieces  # This also notes the sources, which travel with the entries.
        assert fingerprint(cloudpickle.loads(cloudpickle.dumps(registry))).pieces == sent
