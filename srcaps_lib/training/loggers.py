"""Optional live logging through Lightning's loggers. Comet reads its key itself; we never store it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from srcaps_lib.base.errors import SettingsError
from srcaps_lib.training.job import Job

_PACKAGES = {"tensorboard": ("tensorboard",), "comet": ("comet_ml", "pytorch_lightning")}


def check_loggers(names: tuple[str, ...]) -> None:
    for name in names:
        if not all(map(find_spec, _PACKAGES[name])):
            raise SettingsError(f"Logging to {name} needs an extra. Run: pip install {' '.join(_PACKAGES[name])}")
    if "comet" in names:
        from comet_ml.config import get_api_key, get_config

        is_online = os.environ.get("COMET_START_ONLINE", "1").lower() not in ("0", "false")
        if is_online and not get_api_key(None, get_config()):
            raise SettingsError("Logging to Comet needs COMET_API_KEY, or COMET_START_ONLINE=0 to keep an archive.")


def _open(name: str, job: Job) -> Any:
    if name == "tensorboard":
        from lightning_fabric.loggers import TensorBoardLogger

        return TensorBoardLogger(job.run.folder, name="tensorboard", version="")
    from pytorch_lightning.loggers import CometLogger

    # Comet would otherwise upload the environment, the command line, console output and uncommitted changes.
    private = ("log_env_details", "log_git_metadata", "log_git_patch", "log_code", "parse_args", "auto_output_logging")
    # Offline mode is left to COMET_START_ONLINE=0: with `online=False`, Lightning disables the experiment.
    return CometLogger(
        project=os.environ.get("COMET_PROJECT_NAME", "srcaps"),
        name=job.run.name,
        mode="create",
        offline_directory=str(job.run.folder / "comet"),
        **dict.fromkeys(private, False),  # type: ignore[arg-type]
    )


@contextmanager
def open_loggers(job: Job, enabled: bool) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yields a function that sends a row of the history to each chosen logger."""
    loggers = [_open(name, job) for name in job.settings.loggers if enabled]

    def log(row: dict[str, Any]) -> None:
        for logger in loggers:
            logger.log_metrics({key: value for key, value in row.items() if isinstance(value, float)}, row["step"])

    for logger in loggers:
        logger.log_hyperparams(job.recipe.model_dump() | {"seed": job.seed})
    try:
        yield log
    finally:
        for logger in loggers:
            logger.finalize("finished")
            if logger.__class__.__name__ == "CometLogger":
                logger.experiment.end()  # finalize only flushes, and an offline archive is written at the end.
