"""Optional live logging to TensorBoard and Comet. Comet reads its key itself; we never store it."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

from srcaps_lib.errors import SettingsError
from srcaps_lib.workbook.training.job import Job

Log = Callable[[dict[str, float], int], None]
_PACKAGES = {"tensorboard": ("tensorboard",), "comet": ("comet_ml",)}


def check_loggers(names: tuple[str, ...]) -> None:
    for name in names:
        if not all(map(find_spec, _PACKAGES[name])):
            raise SettingsError(f"Logging to {name} needs an extra. Run: pip install {' '.join(_PACKAGES[name])}")
    if "comet" in names:
        from comet_ml.config import get_api_key, get_config

        is_online = os.environ.get("COMET_START_ONLINE", "1").lower() not in ("0", "false")
        if is_online and not get_api_key(None, get_config()):
            raise SettingsError("Logging to Comet needs COMET_API_KEY, or COMET_START_ONLINE=0 to keep an archive.")


def _tensorboard(job: Job, exits: ExitStack) -> Log:
    from torch.utils.tensorboard import SummaryWriter

    writer = exits.enter_context(SummaryWriter(str(job.run.folder / "tensorboard")))
    writer.add_text("recipe", job.recipe.model_dump_json())

    def log(values: dict[str, float], step: int) -> None:
        for name, value in values.items():
            writer.add_scalar(name, value, step)

    return log


def _comet(job: Job, exits: ExitStack) -> Log:
    import comet_ml

    # Comet would otherwise upload the environment, the command line, console output and uncommitted changes.
    private = ("log_env_details", "log_git_metadata", "log_git_patch", "log_code", "parse_args", "auto_output_logging")
    options: dict[str, Any] = dict.fromkeys(private, False)
    config = comet_ml.ExperimentConfig(name=job.run.name, offline_directory=str(job.run.folder / "comet"), **options)
    project = os.environ.get("COMET_PROJECT_NAME", "srcaps")
    experiment = comet_ml.start(project_name=project, mode="create", experiment_config=config)
    exits.callback(experiment.end)  # An offline archive is written only then.
    experiment.log_parameters(job.recipe.model_dump() | {"seed": job.seed})
    return lambda values, step: experiment.log_metrics(values, step=step)


@contextmanager
def open_loggers(job: Job, enabled: bool) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Yields a function that sends a row of the history to each chosen logger."""
    with ExitStack() as exits:
        openers = {"tensorboard": _tensorboard, "comet": _comet}
        loggers = [openers[name](job, exits) for name in job.settings.loggers if enabled]

        def log(row: dict[str, Any]) -> None:
            for logger in loggers:
                logger({key: value for key, value in row.items() if isinstance(value, float)}, row["step"])

        yield log
