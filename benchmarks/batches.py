"""The time to prepare a training batch, with and without a degradation."""

from pathlib import Path

import cv2
import torch

from benchmarks.measure import seconds, show
from srcaps_lib.workbook.data.cache import load_images

_STEPS = 200


def batches() -> None:
    images, threads = load_images(["builtin_train"], 4, Path("cache").resolve()), torch.get_num_threads()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    for count, size in ((8, 60), (16, 128)):
        for degradation in (None, "blur=0.2..1.5+noise=5+jpeg=30..95"):
            patches = images.patches(size, count, 0, degradation)
            taken = seconds(lambda patches=patches: [patches.batch(step)[0].shape for step in range(_STEPS)]) / _STEPS
            show(f"{count} patches of {size} px, {'degraded' if degradation else 'clean'}", f"{1000 * taken:.2f} ms")
    torch.set_num_threads(threads)
    cv2.setNumThreads(-1)
