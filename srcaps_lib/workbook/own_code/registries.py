"""The dicts in which code gets a name."""

from typing import Any

from srcaps_lib.augmentations import AUGMENTATIONS
from srcaps_lib.losses import LOSSES
from srcaps_lib.metrics import METRICS
from srcaps_lib.models import MODELS, VARIANTS
from srcaps_lib.optimizers import OPTIMIZERS, SCHEDULES

REGISTRIES: dict[str, dict[str, Any]] = {
    "model": MODELS,
    "variant": VARIANTS,
    "loss": LOSSES,
    "augmentation": AUGMENTATIONS,
    "schedule": SCHEDULES,
    "optimizer": OPTIMIZERS,
    "metric": METRICS,
}

Entry = tuple[str, str]  # A registry's kind, and a name in it.
