"""Every feature, from the command to the saved report, through each interface and on a small and a large input.

If SRCAPS_BASELINE names another checkout, the two take turns, and the ratio of their times is printed.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import workloads
from benchmarks.measure import show
from benchmarks.workloads import data
from srcaps_lib.workbook.paths import TEMPLATE

_FUNCTIONS = {"ablation": "ablate", "analysis": "analyse", "upscale": "enlarge"}  # Where the names differ.
_READINGS = int(os.environ.get("SRCAPS_READINGS", 1))

Command = list[str]


@dataclass(frozen=True)
class Case:
    commands: dict[str, Command]  # By interface.
    prepare: Callable[[Callable[[Command], object]], None] = field(default=lambda run: None)
    keeps_outputs: bool = False  # Otherwise each reading begins without runs or caches.


def _python(program: str) -> Command:
    return [sys.executable, "-c", program]


def _papermill(notebook: str, **settings: Any) -> Command:
    files = f"notebooks/{notebook}.ipynb", "executed.ipynb"
    return [sys.executable, "-m", "papermill", *files, "-y", json.dumps(settings)]


def _both_ways(notebook: str, **settings: Any) -> dict[str, Command]:
    function = _FUNCTIONS.get(notebook, notebook)
    program = f"import srcaps_lib; r = srcaps_lib.{function}(**{settings!r}); r.save_report(); r.raise_for_failures()"
    return {"papermill": _papermill(notebook, **settings), "Python": _python(program)}


def _stored_runs(recipes: int, seeds: int) -> Case:
    def prepare(run: Callable[[Command], object]) -> None:
        run(_both_ways("train", size="tiny", steps=50, test_data=data("Set14"))["Python"])
        workloads.multiply_run(Path("outputs"), recipes, seeds)

    listing = _python("from srcaps_lib.cli import main; main(['runs'])")
    return Case(_both_ways("analysis") | {"srcaps runs": listing}, prepare, keeps_outputs=True)


_TUNED = {"tune": "learning_rate", "metrics": "psnr"}
FEATURES = {
    "demo": Case({"papermill": _papermill("ablation", loss="sobel_l1")}),
    "one-at-a-time": Case({"papermill": _papermill("ablation", loss="sobel_l1", workers=1)}),
    "smoke": Case(_both_ways("ablation", loss="sobel_l1", preset="smoke")),
    "tune-small": Case(_both_ways("train", **_TUNED, model="edsr", steps=30)),
    "tune-large": Case(_both_ways("ablation", **_TUNED, loss="l2", steps=200, train_data=data("T91"))),
    "fine-tune-small": Case(
        _both_ways("train", start=data("weights/DITN_Real_x4.pth"), steps=5, test_data=data("Set5"))
    ),
    "fine-tune-large": Case(_both_ways("train", start=data("weights/DCTLSA_x4.pt"), steps=40, test_data=data("Set14"))),
    "evaluate-5": Case(_both_ways("evaluate", test_data=data("Set5"))),
    "evaluate-100": Case(_both_ways("evaluate", test_data="crops"), lambda run: workloads.write_crops("crops", 100)),
    "runs-12": _stored_runs(4, 3),
    "runs-2000": _stored_runs(200, 10),
    "explore-small": Case({"papermill": _papermill("explore", test_data=data("Set5"))}),
    "explore-large": Case({"papermill": _papermill("explore", test_data=data("Urban12"))}),
    "onnx-small": Case(_both_ways("upscale", onnx=True)),
    "onnx-large": Case(_both_ways("upscale", onnx=True, method=data("weights/DCTLSA_x4.pt"))),
    "score-24-megapixels": Case({"Python": _python(workloads.SCORE_A_LARGE_PICTURE)}),
}


def _run(command: Command, checkout: Path) -> tuple[float, float]:
    """In the current folder, with a cold compiler. Returns seconds, and the peak gigabytes of its largest process."""
    with tempfile.TemporaryDirectory() as compiled, tempfile.TemporaryFile("w+") as log:
        environment = os.environ | {"PYTHONPATH": str(checkout), "TORCHINDUCTOR_CACHE_DIR": compiled}
        began = time.perf_counter()
        process = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            log.seek(0)
            raise RuntimeError(f"{command} failed in {checkout}:\n{log.read()[-2000:]}")
    return seconds, usage.ru_maxrss * 1024 / 1e9


def measure_feature(name: str) -> None:
    case, checkouts = FEATURES[name], [TEMPLATE]
    if baseline := os.environ.get("SRCAPS_BASELINE"):
        checkouts.append(Path(baseline))
    workbooks = {checkout: Path(tempfile.mkdtemp(dir=".")).resolve() for checkout in checkouts}
    for checkout, workbook in workbooks.items():
        for folder in ("notebooks", "params"):
            shutil.copytree(checkout / folder, workbook / folder)
        with chdir(workbook):
            case.prepare(partial(_run, checkout=checkout))
    for interface, command in case.commands.items():
        readings: dict[Path, list[tuple[float, float]]] = {checkout: [] for checkout in checkouts}
        for checkout in checkouts * _READINGS:
            with chdir(workbooks[checkout]):
                if not case.keeps_outputs:
                    shutil.rmtree("outputs", ignore_errors=True)
                readings[checkout].append(_run(command, checkout))
        figures = [_in_words(each) for each in readings.values()]
        if len(checkouts) > 1:
            ratios = [ours[0] / theirs[0] for ours, theirs in zip(*readings.values(), strict=True)]
            figures[-1] += f": {statistics.median(ratios):.2f}"
        show(f"{name}, {interface}", " against ".join(figures))


def _in_words(readings: list[tuple[float, float]]) -> str:
    seconds, gigabytes = zip(*readings, strict=True)
    return f"{', '.join(f'{each:.1f}' for each in seconds)} s and {max(gigabytes):.1f} GB"
