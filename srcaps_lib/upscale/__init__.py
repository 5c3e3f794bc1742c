"""Load a trained network and enlarge images with it."""

from srcaps_lib.upscale.enlarging import ApproximateTilingWarning, upscale
from srcaps_lib.upscale.loading import load_model

__all__ = ["ApproximateTilingWarning", "load_model", "upscale"]
