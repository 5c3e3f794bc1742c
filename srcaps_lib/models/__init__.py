"""The networks. Each maps RGB (N, 3, H, W) in [0, 1] to (N, 3, sH, sW), not clamped."""

from srcaps_lib.models.building import MODELS, build_model
from srcaps_lib.models.variants import VARIANTS

__all__ = ["MODELS", "VARIANTS", "build_model"]
