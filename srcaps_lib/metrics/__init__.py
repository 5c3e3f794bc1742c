"""Metrics, and the protocols under which they score an image."""

from srcaps_lib.metrics.scoring import METRICS, Metric, score

__all__ = ["METRICS", "Metric", "score"]
