"""The losses, and weighted sums of them."""

from srcaps_lib.losses.building import LOSSES, build_loss

__all__ = ["LOSSES", "build_loss"]
