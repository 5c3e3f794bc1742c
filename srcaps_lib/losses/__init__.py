"""The losses, and weighted sums of them."""

from srcaps_lib.losses.loss_registry import LOSSES, canonical_loss, loss_terms
from srcaps_lib.losses.weighted_sum import WeightedSum, build_loss

__all__ = ["LOSSES", "WeightedSum", "build_loss", "canonical_loss", "loss_terms"]
