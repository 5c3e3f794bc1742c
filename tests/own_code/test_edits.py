"""When in doubt, train again, and say why."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from srcaps_lib import train
from srcaps_lib.errors import SettingsError
from srcaps_lib.losses import LOSSES
from srcaps_lib.models import VARIANTS
from srcaps_lib.models.building import MODELS
from srcaps_lib.workbook.own_code.code_files import HAVE_RUN
from srcaps_lib.workbook.runs.finding import changes_since
from srcaps_lib.workbook.runs.run import Run
from srcaps_lib.workbook.speed.shortcuts import put_channels_last, route_on_products
from srcaps_lib.workbook.workers.completion import complete
from srcaps_lib.workbook.workers.pickling import check_arrived_whole, pack, unpack
from tests.helpers import first_jobs, one_job, request_of

HEAD = """
import functools, types, torch
from torch import nn
from srcaps_lib.augmentations import AUGMENTATIONS
from srcaps_lib.losses import LOSSES
from srcaps_lib.models import MODELS, VARIANTS
from tests.own_code.networks import Correcting

def late(sr, hr, progress, at):
    return (sr - hr).abs().mean() if progress < at else (sr - hr).square().mean()
"""
# In each, VALUE acts only where a trial on fixed inputs would not see it.
EDITS = {
    "a class attribute": """
class Late(nn.Module):
    at = VALUE
    def forward(self, sr, hr, progress): return late(sr, hr, progress, self.at)
LOSSES["mine"] = Late""",
    "an instance's argument": """
class Late:
    def __init__(self, at): self.at = at
    def __call__(self, sr, hr, progress): return late(sr, hr, progress, self.at)
LOSSES["mine"] = Late(VALUE)""",
    "a closure": """
def make(at): return lambda sr, hr, progress: late(sr, hr, progress, at)
LOSSES["mine"] = make(VALUE)""",
    "a partial": 'LOSSES["mine"] = functools.partial(late, at=VALUE)',
    "a nested configuration": """
config = types.SimpleNamespace(loss={"at": [VALUE]})
LOSSES["mine"] = lambda sr, hr, progress: late(sr, hr, progress, config.loss["at"][0])""",
    "another package's object": """
uniform = torch.distributions.Uniform(0, VALUE)
LOSSES["mine"] = lambda sr, hr, progress: late(sr, hr, progress, uniform.high)""",
    "a tensor": """
at = torch.tensor(VALUE)
LOSSES["mine"] = lambda sr, hr, progress: late(sr, hr, progress, at)""",
    "a global for large batches": """
gain = VALUE
LOSSES["mine"] = lambda sr, hr: (sr - hr).abs().mean() * (gain if len(sr) > 3 else 1)""",
    "a global for eval mode": """
gain = VALUE
class Mine(Correcting):
    def forward(self, image): return super().forward(image) * (1 if self.training else gain + 0.1)
MODELS["mine"] = Mine""",
    "a global that freezes": """
limit = VALUE
VARIANTS["mine"] = lambda network: network.head.requires_grad_(limit > 0.85)""",
    "an augmentation's schedule": """
until = VALUE
AUGMENTATIONS["mine"] = lambda lr, hr, progress: (lr.flip(1), hr.flip(1)) if progress < until else (lr, hr)""",
    "an optimiser's text": """
class Mine(torch.optim.SGD):
    def step(self, closure=None):
        self.param_groups[0]["lr"] *= VALUE
        super().step()""",
}
SETTINGS = {
    "LOSSES[": {"loss": "mine"},
    "MODELS[": {"model": "mine"},
    "VARIANTS[": {"variant": "mine"},
    "AUGMENTATIONS[": {"augmentation": "mine"},
    "torch.optim": {"optimizer": "idea.Mine"},
}


def write_idea(text, value):
    Path("idea.py").write_text(HEAD + text.replace("VALUE", str(value)))
    return {"code": "idea.py"} | next(settings for sign, settings in SETTINGS.items() if sign in text)


@pytest.mark.parametrize("text", EDITS.values(), ids=EDITS)
def test_an_edited_value_is_another_run_and_a_comment_is_not(tiny, text):
    first = one_job(tiny(**write_idea(text, 0.8), steps=1))
    complete(first)
    assert first.run.is_done and one_job(tiny(**write_idea(text, 0.9), steps=1)).run != first.run
    commented = "\n# Why.\n\n" + text.replace(":\n    ", ':\n    "What it does."\n    ', 1) + "  # So."
    assert one_job(tiny(**write_idea(commented, 0.8), steps=1)).run == first.run


def test_retraining_is_explained_by_the_closest_run(brief, capsys):
    text = 'import limits\nLOSSES["mine"] = lambda sr, hr, progress: limits.BY * late(sr, hr, progress, limits.AT)'
    runs = []
    for content in ("AT, BY = 0.8, 1", "AT, BY = 0.95, 2.5", "AT, BY = 0.8, 3.125"):
        capsys.readouterr()
        Path("limits.py").write_text(content)
        runs += train(**brief, **write_idea(text, None), steps=1).runs
    assert f"since {runs[0].parent.name}, this has changed: limits.BY of the loss mine." in capsys.readouterr().out
    assert "resumed" in changes_since(Run(runs[0]), Run(runs[0]).config.pieces)


def test_an_edit_in_an_imported_file_counts_and_is_named(brief, capsys):
    text = 'import limits\nLOSSES["mine"] = lambda sr, hr, progress: late(sr, hr, progress, limits.AT)'
    runs = []
    for content in ("AT = 0.8", "AT = 0.95"):
        Path("limits.py").write_text(content)
        runs += train(**brief, **write_idea(text, None), steps=1).runs
    assert runs[0] != runs[1] and "this has changed: limits.AT of the loss mine" in capsys.readouterr().out


USES_LIMITS = HEAD + 'import limits\nLOSSES["mine"] = lambda sr, hr: limits.AT'


def test_each_file_gets_the_helper_beside_it_as_it_is_now(monkeypatch):
    for folder, content in {"v1": "AT = 1", "v2": "AT = 2"}.items():
        Path(folder).mkdir()
        Path(folder, "idea.py").write_text(USES_LIMITS)
        Path(folder, "limits.py").write_text(content)

    def limit_under(code):
        request_of(code=code)
        return LOSSES["mine"](None, None)

    monkeypatch.setitem(sys.modules, "limits", SimpleNamespace(AT=0, __file__=str(Path("v1/limits.py").resolve())))
    assert [limit_under(f"{folder}/idea.py") for folder in ("v1", "v2", "v1")] == [1, 2, 1]
    assert limit_under("v1/idea.py,v2/idea.py") == 2 and limit_under("v2/idea.py,v1/idea.py") == 1


CHECKOUT = """
from torch import nn
from model import block
from srcaps_lib.models import MODELS

def network(scale):
    LATE
    return nn.Sequential(nn.Conv2d(3, 8, 1), block.Activation(), nn.Conv2d(8, 3 * scale**2, 1), nn.PixelShuffle(scale))

MODELS["NAME"] = network
"""


def write_checkouts(late="", has_init=False):
    for name, activation in (("base", "ReLU"), ("mine", "Tanh")):
        Path(name, "model").mkdir(parents=True)
        Path(name, "model/block.py").write_text(f"from torch import nn\nActivation = nn.{activation}\n")
        Path(name, "arch.py").write_text(CHECKOUT.replace("NAME", name).replace("LATE", late))
        if has_init:
            Path(name, "model/__init__.py").touch()
    return {"code": "base/arch.py,mine/arch.py", "model": "base,mine"}


@pytest.mark.parametrize("has_init", [False, True])
def test_two_checkouts_keep_their_own_packages_also_in_a_worker(tiny, has_init):
    packed = pack(first_jobs(tiny(**write_checkouts(has_init=has_init))))
    HAVE_RUN.clear(), MODELS.pop("base"), MODELS.pop("mine")
    for job in unpack(packed).values():
        check_arrived_whole(job)
    assert [type(MODELS[name](4)[1]).__name__ for name in ("base", "mine")] == ["ReLU", "Tanh"]


def test_an_import_that_could_mean_either_checkout_is_refused(tiny):
    with pytest.raises(SettingsError, match="Two folders of `code` have that module"):
        first_jobs(tiny(**write_checkouts(late="from model import block")))


def test_two_jobs_that_differ_in_a_value_never_share_a_folder(tiny):
    """Both are planned before either has written anything."""
    first = one_job(tiny(**write_idea(EDITS["a global for large batches"], 0.8), seed=0))
    second = one_job(tiny(**write_idea(EDITS["a global for large batches"], 0.9), seed=1))
    assert first.run.folder.parent != second.run.folder.parent


ADDING = """
import sys
from pathlib import Path
from srcaps_lib.losses import LOSSES
sys.path.append(str(Path(__file__).parent / "NAME/src"))
from model.net import AT
LOSSES["NAME"] = lambda sr, hr: AT
"""


def test_checkouts_that_their_files_add_to_the_path_keep_their_own_packages():
    for name in "ab":
        Path(name, "src/model").mkdir(parents=True)
        Path(name, "src/model/net.py").write_text(f"AT = {name!r}")
        Path(f"{name}_glue.py").write_text(ADDING.replace("NAME", name))
    for names in ("ab", "a", "b", "ba"):
        request_of(code=[f"{name}_glue.py" for name in names])
        assert [LOSSES[name](None, None) for name in names] == list(names)


BY_NAME = {
    "an entry": ("def gain(): return build_loss('l1+inner')(torch.ones(1, 1), torch.ones(1, 1))", "helpers/a.py"),
    "an attribute": ("def gain(kind='soft'): return getattr(a, kind)()", "helpers/a.py"),
    "an import": ("def gain(): return importlib.import_module('helpers.' + 'A'.lower()).soft()", "helpers/a.py"),
    "a path": (
        "def gain(): return read(Path(__file__).parent / 'assets' / 'k' / 'p_x4.txt')",
        "assets/k/p_x4.txt",
    ),
    "a variable's file": ("def gain(): return read(os.environ['GAIN_FILE'])", "assets/k/p_x4.txt"),
    "a formatted name": ("def gain(scale=4): return read(f'assets/k/p_x{scale}.txt')", "assets/k/p_x4.txt"),
    "a pattern": ("def gain(): return sum(map(read, Path('assets/k').glob('*.txt')))", "assets/k/p_x4.txt"),
}
NAMING = """
import importlib, os
from pathlib import Path
from helpers import a
from srcaps_lib.losses import build_loss
def read(path): return float(Path(path).read_text())
LOSSES["inner"] = lambda sr, hr: a.soft()
LOSSES["mine"] = lambda sr, hr: gain() * (sr - hr).abs().mean()
"""


@pytest.mark.parametrize("kind", BY_NAME)
def test_what_code_reaches_through_a_text_counts(tiny, monkeypatch, kind):
    text, edited = BY_NAME[kind]
    monkeypatch.setenv("GAIN_FILE", "assets/k/p_x4.txt")
    for name, content in {"helpers/a.py": "def soft(): return 2", "assets/k/p_x4.txt": "2"}.items():
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text(content)
    parameters = write_idea(NAMING + text, None) | {"model": "srcnn"}
    before = one_job(tiny(**parameters)).run
    assert one_job(tiny(**parameters)).run == before
    Path(edited).write_text(Path(edited).read_text().replace("2", "3.5"))
    assert one_job(tiny(**parameters)).run != before


def test_a_network_that_counts_its_steps_trains_without_shortcuts(tiny, monkeypatch):
    def counting(network):
        network.register_buffer("seen", torch.zeros(()))
        network.head.register_forward_hook(lambda *_: network.seen.add_(1) * 0 + _[2])

    monkeypatch.setitem(VARIANTS, "counting", counting)
    plain, counted = (job.rehearsal.shortcuts for job in first_jobs(tiny(variant="counting")).values())
    assert route_on_products in plain and counted == [put_channels_last]
