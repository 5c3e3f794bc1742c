import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from PIL import Image

from srcaps_lib.models import build_model
from srcaps_lib.models.building import model_options
from srcaps_lib.report import contents
from srcaps_lib.workbook.settings import read_request
from srcaps_lib.workbook.studies.designs import studies_of
from srcaps_lib.workbook.studies.planning import plan_for
from srcaps_lib.workbook.studies.study import run_studies
from srcaps_lib.workbook.workers.completion import complete

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures"
PAPERMILL = str(Path(sys.executable).with_name("papermill"))


def request_of(**parameters):
    return read_request(parameters)


def picture(height=48, width=60, seed=0):
    """Smooth random colours with some grain, as uint8 (H, W, 3)."""
    random = np.random.default_rng(seed)
    coarse = Image.fromarray(random.integers(30, 226, (height // 6 + 2, width // 6 + 2, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BILINEAR))
    return smooth + random.integers(0, 12, smooth.shape, np.uint8)


def save(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return Path(path)


def write_pictures(folder, count, seed=0, height=48, width=60):
    for index in range(count):
        save(Path(folder, f"{index}.png"), picture(height, width, 100 * seed + index))


def tensor(pixels):
    return torch.tensor(pixels).permute(2, 0, 1) / 255


def tiny_model(name="srcaps", scale=4, shake=0.0, **choices):
    """`shake` moves every weight, so that what starts at zero takes part."""
    torch.manual_seed(0)
    model = build_model(name, scale, **model_options(name, "tiny") | choices)
    with torch.no_grad():
        for weights in model.parameters():
            weights += shake * torch.randn_like(weights)
    return model


def first_jobs(settings, notebook="ablation"):
    """Each arm's job for its first seed. Nothing is trained."""
    (study,) = studies = studies_of(notebook, settings)
    plan = plan_for(studies)
    return {arm: plan.job(own, study.seeds[0]) for arm, own in study.arms.items()}


def one_job(settings):
    return only(first_jobs(settings, "train").values())


def report_of(settings, notebook="ablation"):
    studies = studies_of(notebook, settings)
    return contents.of_study(notebook, settings, run_studies(studies, plan_for(studies)))


def results_of(settings, notebook="ablation"):
    return report_of(settings, notebook).groups[-1]


def train_one(settings):
    report = report_of(settings, "train")
    report.raise_for_failures()
    return only(*report.groups[0].runs.values())


def start(settings, *death):
    command = [sys.executable, "-m", "tests.killable", json.dumps(settings.parameters), *map(str, death)]
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(ROOT)})


def interrupt(settings, at_step):
    def observe(step, history):
        if step >= at_step:
            raise KeyboardInterrupt

    job = one_job(settings)
    with pytest.raises(KeyboardInterrupt):
        complete(job, observe)
    return job.run


def outcome(run):
    return {name: (run.folder / name).read_bytes() for name in ("weights.safetensors", "history.csv", "scores.csv")}


def parameter_words(parameters):
    return [word for name, value in parameters.items() for word in ("-p", name, str(value))]


def papermill(notebook, *words, fails=False, cwd=None, **parameters):
    """Runs the real command under the smoke preset. The executed notebook is executed.ipynb."""
    book = Path.cwd()
    command = [PAPERMILL, book / f"notebooks/{notebook}.ipynb", book / "executed.ipynb", *words]
    command += parameter_words(({} if "-f" in words else {"preset": "smoke"}) | parameters)
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600)
    assert (done.returncode != 0) == fails, done.stderr[-3000:]
    return done.stderr


def only(paths):
    (path,) = paths
    return path


def report_folder(pattern="*"):
    return only(Path("outputs/reports").glob(f"{pattern}/report.html")).parent


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the awaited event never came"
        time.sleep(0.02)
    return found


def lock_holder(folder):
    """The one of this test's own processes that has the folder's lock file open."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if str((folder / ".lock").resolve()) in (file.path for file in process.open_files()):
                return process.pid
    raise AssertionError(f"nothing holds {folder}")
