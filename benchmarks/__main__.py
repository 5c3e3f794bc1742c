"""Prints the hardware, then each chosen benchmark's figures."""

import argparse
import os
import pkgutil
import platform
import tempfile
from pathlib import Path

import torch

from benchmarks.features import FEATURES, measure_feature
from srcaps_lib.cli import lay_out
from srcaps_lib.workbook import paths
from srcaps_lib.workbook.hardware import best_precision, device_name, find_device

# Each is imported only when it is chosen, so that a machine needs only its packages.
BENCHMARKS = {
    "quick-step": "steps:quick_step",
    "cores": "steps:two_cores",
    "srcaps": "steps:srcaps",
    "peers": "steps:peers",
    "overheads": "steps:overheads",
    "batches": "batches:batches",
    "gpu": "gpu:check",
    "forecast": "studies:forecast",
    "onnx": "images:beside_onnxruntime",
    "photo": "images:large_photo",
    "cache": "images:large_data_set",
    "widgets": "images:widget_latency",
    "quick": "quality:quick",
    "precision": "quality:precision",
    "rates": "rates:from_scratch",
    "fine_tuning": "rates:fine_tuning",
    "standard": "rates:standard",
    "shipped": "quality:shipped",
}
NAMES = [*FEATURES, *BENCHMARKS]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", help=", ".join(NAMES))
    names = parser.parse_args().names or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"unknown: {', '.join(unknown)}")
    for variable in {"SRCAPS_DATA", "SRCAPS_BASELINE"} & set(os.environ):
        os.environ[variable] = str(Path(os.environ[variable]).resolve())
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    processor = next(
        (line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine()
    )
    print(f"{processor}; {device_name(find_device())}; best precision {best_precision(find_device())}; ", end="")
    print(f"bf16 matrix units (AMX): {torch.cpu._is_amx_tile_supported()}; torch {torch.__version__}")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            lay_out(Path(folder))
            os.chdir(folder)
            print(f"\n{name}", flush=True)
            if name in FEATURES:
                measure_feature(name)
            else:
                pkgutil.resolve_name(f"benchmarks.{BENCHMARKS[name]}")()
            os.chdir(paths.TEMPLATE)
