"""Sending work to another process, together with whatever a notebook cell registered."""

from typing import Any

import cloudpickle

from srcaps_lib.losses import LOSSES
from srcaps_lib.metrics import METRICS
from srcaps_lib.models import MODELS, VARIANTS

_REGISTRIES: tuple[dict[str, Any], ...] = (LOSSES, MODELS, VARIANTS, METRICS)


def pack(work: Any) -> bytes:
    return cloudpickle.dumps((_REGISTRIES, work))


def unpack(packed: bytes) -> Any:
    """Only for bytes that this user's own process packed: unpickling runs code."""
    registries, work = cloudpickle.loads(packed)
    for ours, theirs in zip(_REGISTRIES, registries, strict=True):
        ours.update(theirs)
    return work
