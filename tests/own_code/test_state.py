"""An interrupted run ends as an uninterrupted one does, and a seed never depends on the seeds before it."""

from pathlib import Path

import pytest

from srcaps_lib.errors import SettingsError
from srcaps_lib.losses import LOSSES
from srcaps_lib.optimizers import SCHEDULES
from tests.helpers import interrupt, one_job, outcome, results_of, train_one

HEAD = """
import functools, itertools, random, numpy as np, torch
from torch import nn
from srcaps_lib.losses import LOSSES

def blend(sr, hr, share):
    return (sr - hr).abs().mean() + share * (sr - hr).square().mean()

@functools.cache
def tally(): return []

class Slots:
    __slots__ = ("calls",)
    def __init__(self): self.calls = 0

class Mine(nn.Module):
    def __init__(self):
        super().__init__()
        SETUP
    def forward(self, sr, hr):
        STEP

LOSSES["mine"] = Mine
"""
UNSAVED = {
    "a number": ("self.n = 0", "self.n += 1; return blend(sr, hr, self.n)"),
    "an iterator": ("self.n = itertools.cycle([1, 5, 9])", "return blend(sr, hr, next(self.n))"),
    "a generator": ("self.n = (n for n in range(99))", "return blend(sr, hr, next(self.n))"),
    "a closure": ("n = []; self.n = lambda: n.append(0) or len(n)", "return blend(sr, hr, self.n())"),
    "slots": ("self.n = Slots()", "self.n.calls += 1; return blend(sr, hr, self.n.calls)"),
    "a plain tensor": ("self.n = torch.zeros(())", "self.n += 1; return blend(sr, hr, self.n.clone())"),
    "random numbers": ("self.n = np.random.default_rng(0)", "return blend(sr, hr, 9 * self.n.random())"),
    "a cached result": ("pass", "tally().append(0); return blend(sr, hr, len(tally()))"),
    "a buffer that grows": (
        "self.register_buffer('n', torch.zeros(1))",
        "self.n = torch.cat([self.n, self.n[:1]]); return blend(sr, hr, len(self.n))",
    ),
    "an inner optimiser": (
        "self.w = nn.Parameter(torch.ones(()), False); self.n = torch.optim.SGD([self.w], 0.3, momentum=0.9)",
        "self.w.grad = hr.mean(); self.n.step(); return blend(sr, hr, self.w.abs())",
    ),
}
SAVED = {
    "a buffer": ("self.register_buffer('n', torch.zeros(()))", "self.n += 1; return blend(sr, hr, self.n.clone())"),
    "what the first step sets": (
        "self.n = None",
        "self.n = self.n or 9 * hr.mean().item(); return blend(sr, hr, self.n)",
    ),
    "extra state": (
        "self.n = 0\n    def get_extra_state(self): return self.n\n    def set_extra_state(self, n): self.n = n",
        "self.n += 1; return blend(sr, hr, self.n)",
    ),
    "a weight that a hook computes": (
        "self.conv = nn.utils.weight_norm(nn.Conv2d(3, 3, 1))",
        "return blend(sr, hr, self.conv(hr).abs().mean())",
    ),
}


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
@pytest.mark.parametrize("kind", UNSAVED | SAVED)
def test_an_interrupted_run_resumes_or_begins_again_and_ends_the_same(tiny, capsys, kind):
    setup, step = (UNSAVED | SAVED)[kind]
    Path("idea.py").write_text(HEAD.replace("SETUP", setup).replace("STEP", step))
    request = tiny(code="idea.py", loss="mine", model="srcnn", metrics="psnr", learning_rate=3e-3)
    interrupt(request, at_step=5)
    run = train_one(request)
    assert outcome(run) == outcome(train_one(request.changed(output_dir="whole")))
    assert ("resumed at step 4" in (run.folder / "train.log").read_text()) == (kind in SAVED)
    assert ("an interrupted run begins again" in capsys.readouterr().out) == (kind in UNSAVED)


OUTLIVING = {
    "a global": "n = 0\ndef mine(sr, hr):\n global n\n n += 1\n return blend(sr, hr, n)",
    "a dict": "STATE = {'n': 0}\ndef mine(sr, hr):\n STATE['n'] += 1\n return blend(sr, hr, STATE['n'])",
    "a default": "def mine(sr, hr, seen=[]):\n seen.append(0)\n return blend(sr, hr, len(seen))",
    "a class attribute": "def mine(sr, hr):\n Mine.n += 1\n return blend(sr, hr, Mine.n)\nMine.n = 0",
    "a generator": "draws = random.Random(1)\ndef mine(sr, hr): return blend(sr, hr, 9 * draws.random())",
    "a cache": "def mine(sr, hr):\n tally().append(0)\n return blend(sr, hr, len(tally()))",
    "a bound method": "draw = np.random.default_rng(1).random\ndef mine(sr, hr): return blend(sr, hr, 9 * draw())",
}


def write_idea(text):
    Path("idea.py").write_text(HEAD.replace("SETUP", "").replace("STEP", "pass") + text + "\nLOSSES['mine'] = mine")


@pytest.mark.parametrize("kind", OUTLIVING)
def test_each_run_gets_a_fresh_copy_of_the_code(tiny, kind):
    write_idea(OUTLIVING[kind])
    request = tiny(code="idea.py", loss="mine", model="srcnn", metrics="psnr", steps=3)
    among_others = results_of(request).runs["mine"][1]
    assert outcome(among_others) == outcome(train_one(request.changed(seed=1, output_dir="alone")))


def test_a_cells_own_variables_are_left_as_they_were(tiny):
    calls = []
    LOSSES["mine"] = lambda sr, hr: calls.append(0) or (sr - hr).abs().mean()
    assert train_one(tiny(loss="mine", steps=2)) == one_job(tiny(loss="mine", steps=2)).run and not calls


def test_what_changes_and_cannot_be_copied_is_refused(tiny):
    write_idea("shares = (n for n in range(999))\ndef mine(sr, hr): return blend(sr, hr, next(shares))")
    with pytest.raises(SettingsError, match="shares of the loss mine changes as it runs"):
        one_job(tiny(code="idea.py", loss="mine"))


def test_a_weight_that_was_thawed_once_is_still_trained_after_an_interruption(tiny):
    setup = "self.register_buffer('n', torch.zeros(())); self.v = nn.Parameter(torch.ones(())); "
    setup += "self.w = nn.Parameter(torch.ones(()), False)"
    step = "self.n += 1; self.n == 3 and self.w.requires_grad_(); return blend(sr, hr, 9 * self.v * self.w)"
    Path("idea.py").write_text(HEAD.replace("SETUP", setup).replace("STEP", step))
    request = tiny(code="idea.py", loss="mine", model="srcnn", metrics="psnr", learning_rate=3e-3)
    interrupt(request, at_step=5)
    assert outcome(train_one(request)) == outcome(train_one(request.changed(output_dir="whole")))


def test_a_schedule_is_always_told_the_whole_runs_length(tiny):
    SCHEDULES["mine"] = lambda step, steps: 0.5 ** (step // (steps // 4))
    request = tiny(schedule="mine", model="srcnn", metrics="psnr", learning_rate=8e-3)
    interrupt(request, at_step=5)
    assert list(train_one(request).history.learning_rate[1::2]) == [8e-3, 4e-3, 2e-3, 1e-3]
