"""Metrics, and the protocols under which they score an image."""

from srcaps_lib.metrics.scoring import (
    METRICS,
    ORIENTATION_METRICS,
    PROTOCOLS,
    Metric,
    MetricKey,
    find_metric,
    fits,
    flip_map,
    metrics_of,
    missing_reason,
    score,
)

__all__ = [
    "METRICS",
    "ORIENTATION_METRICS",
    "PROTOCOLS",
    "Metric",
    "MetricKey",
    "find_metric",
    "fits",
    "flip_map",
    "metrics_of",
    "missing_reason",
    "score",
]
