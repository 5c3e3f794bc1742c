"""SRCaps, five baselines, and paired experiments on ideas for single-image super-resolution."""

__version__ = "0.1.0"
