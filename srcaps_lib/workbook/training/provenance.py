"""Where and with what a run was trained."""

import platform
import subprocess
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

import srcaps_lib
from srcaps_lib.workbook.hardware import device_name


def _commit() -> str | None:
    checkout = Path(srcaps_lib.__file__).parents[1]
    if not (checkout / ".git").exists():
        return None
    try:
        command = ["git", "describe", "--always", "--dirty", "--abbrev=12"]
        return subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def provenance(device: torch.device, devices: int, precision: str) -> dict[str, Any]:
    versions = {name: version(name) for name in ("torch", "numpy")}
    return {
        "commit": _commit(),
        "versions": {"python": platform.python_version(), "srcaps_lib": srcaps_lib.__version__} | versions,
        "device": device_name(device),
        "devices": devices,
        "precision": precision,
    }
