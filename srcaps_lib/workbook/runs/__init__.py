"""A run's identity and its files."""

from srcaps_lib.workbook.runs.run import TUNING_SEED, Run, RunConfig, locked

__all__ = ["TUNING_SEED", "Run", "RunConfig", "locked"]
