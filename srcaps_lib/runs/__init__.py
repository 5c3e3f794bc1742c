"""A run's identity and its files."""

from srcaps_lib.runs.run import TRIAL_SEED, Run, RunConfig, locked

__all__ = ["TRIAL_SEED", "Run", "RunConfig", "locked"]
