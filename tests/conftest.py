import os
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import pytest

# One thread, here and in every process that a test starts, so that results can be compared bit for bit.
os.environ["OMP_NUM_THREADS"] = "1"

import safetensors.torch
import torch

from srcaps_lib.cli import lay_out
from srcaps_lib.workbook.own_code import code_files
from srcaps_lib.workbook.own_code.registries import REGISTRIES
from srcaps_lib.workbook.settings import read_request
from srcaps_lib.workbook.studies import results
from srcaps_lib.workbook.studies.shortfalls import gap_to_reference
from tests.helpers import write_pictures


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    if item.get_closest_marker("ray") and not os.environ.get("SRCAPS_LOOPBACK_ONLY"):
        pytest.skip("Ray starts only under tests/loopback-only.sh, as in `make test`")


@pytest.fixture(autouse=True)
def book(tmp_path, monkeypatch):
    """Every test runs in a workbook of its own, from a fixed random state."""
    lay_out(tmp_path / "book")
    monkeypatch.chdir(tmp_path / "book")
    torch.manual_seed(0)
    return tmp_path / "book"


@pytest.fixture(autouse=True)
def registries(monkeypatch):
    """What a test registers, or runs as its code, ends with it."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    with ExitStack() as stack:
        for registry in (*REGISTRIES.values(), code_files.HAVE_RUN):
            stack.enter_context(patch.dict(registry))
        yield
        for file in code_files.HAVE_RUN.values():
            for name in file.modules:
                sys.modules.pop(name, None)


@pytest.fixture
def small_data(book):
    for seed, (name, count) in enumerate({"train": 4, "validation": 1, "test": 2}.items()):
        write_pictures(book / name, count, seed=seed)
    return {"train_data": "train", "validation_data": "validation", "test_data": "test"}


@pytest.fixture
def brief(small_data):
    """Parameters for runs that take a fraction of a second."""
    return {"preset": "smoke", "device": "cpu", "precision": "float32", "protocols": "y"} | small_data


@pytest.fixture
def tiny(brief):
    """Makes requests from those."""
    return lambda **changes: read_request(brief | changes)


@pytest.fixture
def judged(monkeypatch):
    """Reports give verdicts on those runs, which may end a little under bicubic."""
    monkeypatch.setattr(results.Results, "is_smoke_test", False)
    monkeypatch.setattr(results, "gap_to_reference", lambda *args, **_: gap_to_reference(*args[:4], is_smoke_test=True))


@pytest.fixture
def vgg(book):
    """Random weights where LPIPS looks for VGG's, under the names that they are published with."""
    from torchvision.models import vgg

    layers = vgg.make_layers(vgg.cfgs["D"])
    for layer in layers:
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    weights = {f"features.{name}": value for name, value in layers.state_dict().items()}
    (book / "data/vgg16").mkdir(parents=True)
    safetensors.torch.save_file(weights, book / "data/vgg16/model.safetensors")
    return weights


@pytest.fixture
def real_data():
    if not os.environ.get("SRCAPS_DATA"):
        pytest.skip("SRCAPS_DATA does not name the folder with the benchmark images")
    return Path(os.environ["SRCAPS_DATA"])


@pytest.fixture
def page():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    offline = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        yield browser.new_page()
        browser.close()
