"""Inputs that are too large to keep, made from the pictures in SRCAPS_DATA."""

import json
import os
import shutil
from itertools import product
from pathlib import Path

import numpy as np

from srcaps_lib.images import read_image, write_image
from srcaps_lib.workbook import storage
from srcaps_lib.workbook.runs.finding import all_runs
from srcaps_lib.workbook.runs.scores import COLUMNS

SCORE_A_LARGE_PICTURE = """
import torch
from srcaps_lib.metrics import score

hr = torch.rand(3, 4000, 6000)
sr = torch.rand_like(hr).mul_(0.1).add_(hr)
print([score(sr, hr, 4, protocol) for protocol in ("y", "rgb")])
"""


def data(name: str) -> str:
    return str(Path(os.environ.get("SRCAPS_DATA", "data"), name).resolve())


def write_crops(folder: str, count: int) -> None:
    """Of the size of B100's pictures."""
    pictures = [read_image(path) for path in sorted(Path(data("Urban12")).rglob("*HR.png"))]
    random = np.random.default_rng(0)
    for index in range(count):
        picture = pictures[index % len(pictures)]
        top, left = random.integers(picture.shape[1] - 320), random.integers(picture.shape[2] - 480)
        write_image(f"{folder}/{index:03}.png", picture[:, top : top + 320, left : left + 480])


def multiply_run(outputs: Path, recipes: int, seeds: int) -> None:
    """Replaces the one run in `outputs` by copies with other rates and seeds, and slightly other scores."""
    (run,) = all_runs(outputs)
    scores, random = storage.read_csv(run.folder / "scores.csv", COLUMNS[:-1]), np.random.default_rng(0)
    config, vouched = storage.read_json(run.folder / "config.json"), storage.read_json(run.folder / "scores.json")
    for number, seed in product(range(recipes), range(seeds)):
        folder = outputs / "runs" / f"srcaps-l1-{number:010}" / f"seed-{seed}"
        shutil.copytree(run.folder, folder, ignore=shutil.ignore_patterns("*.ckpt"))
        config["seed"], config["recipe"]["budget"]["learning_rate"] = seed, 1e-5 * (100 + number)
        content = storage.to_csv(scores.assign(value=scores.value * random.normal(1, 1e-3, len(scores))))
        (folder / "config.json").write_text(json.dumps(config))
        (folder / "scores.csv").write_bytes(content)
        (folder / "scores.json").write_text(json.dumps(vouched | {"sha256": storage.checksum(content)}))
    shutil.rmtree(run.folder.parent)
