"""Ray: a cluster that exists, or a private local one for a search."""

import math
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch
from uuid import uuid4

import torch

from srcaps_lib import __version__, files
from srcaps_lib.errors import SettingsError, StorageError
from srcaps_lib.workbook.hardware import best_precision, find_device
from srcaps_lib.workbook.settings import Settings

LOST_WORKER_RETRIES = 3
_TOKEN = secrets.token_hex(32)
_LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


def require_ray() -> None:
    if find_spec("ray") is None:
        raise SettingsError('Searches and ray_address need Ray. Run: pip install "ray[tune]"')


@contextmanager
def private_ray_environment() -> Iterator[None]:
    """A Ray that starts under this listens on loopback and contacts nothing."""
    with tempfile.TemporaryDirectory(prefix="srcaps-ray-home-") as home:
        # Without this file Ray asks the clouds' metadata addresses where it is, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        # Ray keeps a process's first token for good, so every Ray that this process starts gets the same one.
        Path(home, ".ray").mkdir(mode=0o700)
        Path(home, ".ray/auth_token").touch(mode=0o600)
        Path(home, ".ray/auth_token").write_text(_TOKEN)
        with patch.dict(os.environ, _LOOPBACK_ONLY | {"HOME": home, "PYTHONUSERBASE": site.getuserbase()}):
            yield


@contextmanager
def connected(settings: Settings) -> Iterator[dict[str, float]]:
    """Yields the CPUs and GPUs of one run. Stops Ray afterwards only if it was started here."""
    require_ray()
    if ":" in settings.device:
        raise SettingsError("Ray assigns the GPUs, so use device auto, and CUDA_VISIBLE_DEVICES to limit them.")
    import ray

    threads = 1 if settings.ray_address else max(torch.get_num_threads() // (settings.workers or 1), 1)
    quiet = {"log_to_driver": False, "logging_level": "ERROR"}
    with ExitStack() as stack:
        if not ray.is_initialized():
            if settings.ray_address:
                place: dict[str, Any] = {"address": settings.ray_address}
            else:
                stack.enter_context(private_ray_environment())
                # Ray read its variable when it was imported, perhaps long ago.
                stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
                place = {"address": "local", "include_dashboard": False, "num_cpus": threads * (settings.workers or 1)}
            stack.callback(ray.shutdown)  # Only disconnects from a cluster that others started.
            try:
                ray.init(**place, **quiet)  # type: ignore[arg-type]
            except ConnectionError as error:  # Also for a token that is missing or wrong.
                raise SettingsError(f"Cannot join the Ray cluster at ray_address: {error}") from error
        gpus = 0 if settings.device == "cpu" else ray.cluster_resources().get("GPU", 0)
        share = settings.gpus_per_run or 1 / math.ceil((settings.workers or 1) / max(gpus, 1))
        _check_nodes(settings.outputs)
        yield {"cpu": threads, "gpu": math.floor(share * 1e4) / 1e4 if gpus else 0}


def _check_nodes(outputs: Path) -> None:
    """Workers read the decoded images from `outputs` and write their runs there."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    token = outputs / f".shared-{uuid4().hex}"

    def look() -> str | None:
        from importlib.metadata import distributions

        if not (token.exists() and os.access(token.parent, os.W_OK)):
            return f"does not share {token.parent}, which must be writable at that same path on every node"
        versions = [package.version for package in distributions(name="srcaps-lib")]
        return None if wanted in versions else f"needs srcaps-lib {wanted} installed"

    wanted, nodes = __version__, [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    files.write_file(token, b"")
    try:
        task = ray.remote(num_cpus=0)(look)
        places = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes)
        answers = ray.get([task.options(scheduling_strategy=place).remote() for place in places])
    finally:
        token.unlink()
    problems = [
        f"{node['NodeManagerHostname']} {answer}." for node, answer in zip(nodes, answers, strict=True) if answer
    ]
    if problems:
        raise StorageError("The cluster cannot run this study:\n- " + "\n- ".join(problems))


def cluster_precision(settings: Settings) -> str:
    """The best precision of a worker, which may have a GPU that this machine lacks."""
    with connected(settings) as resources:
        import ray

        device = settings.device
        ask = ray.remote(num_cpus=0, num_gpus=resources["gpu"])(lambda: best_precision(find_device(device)))
        return ray.get(ask.remote())
