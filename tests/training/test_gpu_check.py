"""The one command that checks a GPU machine."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import gpu, gpu_figures
from tests.helpers import ROOT


def test_a_check_that_runs_out_of_time_keeps_what_it_has(monkeypatch, capsys):
    """A part interrupts itself as the alarm would, once it has printed, so nothing depends on the machine's speed."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
    clock = [0]
    monkeypatch.setattr(gpu, "OUTPUTS", Path("outputs").resolve())
    monkeypatch.setattr(gpu, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))

    def show(*words, **options):
        if "stuck" in words[0]:
            clock[0] = 10_000
            alarms[-2].function(*alarms[-2].args)
        print(*words, **options)

    def timer(*arguments):
        alarms.append(make_timer(*arguments))
        return alarms[-1]

    alarms, make_timer = [], gpu.threading.Timer
    monkeypatch.setattr(gpu.threading, "Timer", timer)
    monkeypatch.setattr(gpu, "print", show, raising=False)
    parts = {
        "quick": """print('{"step_milliseconds": 3}')""",
        "broken": "raise SystemExit('no good')",
        "slow": "import time; print('tests/a.py::b PASSED [ 50%]'); print('stuck'); time.sleep(60)",
        "last": "print('{\"figure\": 1}')",
    }
    monkeypatch.setattr(gpu, "parts_for", lambda device: {name: ["-c", code] for name, code in parts.items()})
    with pytest.raises(SystemExit, match=r"python -m benchmarks\.gpu broken slow last"):
        gpu.check(device="cpu")
    figures = json.loads(Path("outputs/gpu-check.json").read_text())
    assert [part["state"] for part in figures.values()] == ["passed", "failed", "out of time", "not reached"]
    assert figures["slow"]["tests"] == ["tests/a.py::b PASSED [ 50%]"]
    for text in (capsys.readouterr().out, Path("outputs/gpu-check.log").read_text()):
        assert "no good" in text and "stuck" in text

    gpu.check(["last"], device="cpu")
    figures = json.loads(Path("outputs/gpu-check.json").read_text())
    assert (figures["quick"]["step_milliseconds"], figures["last"]["figure"]) == (3, 1)


def test_the_check_imports_nothing_that_only_notebooks_and_extras_need():
    absent = [
        "ipywidgets",
        "IPython",
        "papermill",
        "pylatexenc",
        "flip_evaluator",
        "piq",
        "ray",
        "spandrel",
        "lpips",
        "onnx",
    ]
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); "
    code += "import benchmarks.__main__, benchmarks.gpu_figures, tests.conftest, tests.training.test_gpu"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_papers_step_can_be_timed(monkeypatch):
    monkeypatch.setattr(gpu_figures, "TIMED_STEPS", 2)
    figures = gpu_figures.paper_step("cpu", compiled=False, size="tiny", batch_size=1, patch_size=24)
    assert figures["paper_schedule_minutes"] == pytest.approx(figures["step_milliseconds"] * 100 / 60, abs=0.1)
