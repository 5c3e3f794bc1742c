"""Metrics, and the protocols under which they score an image."""

from srcaps_lib.metrics.metric_registry import (
    METRICS,
    ORIENTATION_METRICS,
    PROTOCOLS,
    Metric,
    MetricKey,
    find_metric,
    metrics_of,
)
from srcaps_lib.metrics.protocols import fits, flip_map, missing_reason, score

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
