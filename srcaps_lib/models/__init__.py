"""The networks. Each maps RGB (N, 3, H, W) in [0, 1] to (N, 3, sH, sW), not clamped."""

from srcaps_lib.models.building import (
    MODELS,
    NO_VARIANT,
    SCALES,
    SIZES,
    STARTS,
    build_model,
    model_options,
    variant_names,
)
from srcaps_lib.models.variants import VARIANTS

__all__ = [
    "MODELS",
    "NO_VARIANT",
    "SCALES",
    "SIZES",
    "STARTS",
    "VARIANTS",
    "build_model",
    "model_options",
    "variant_names",
]
