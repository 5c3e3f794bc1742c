"""The losses, and weighted sums of them."""

from srcaps_lib.losses.building import LOSSES, WeightedSum, build_loss, canonical_loss, loss_terms

__all__ = ["LOSSES", "WeightedSum", "build_loss", "canonical_loss", "loss_terms"]
