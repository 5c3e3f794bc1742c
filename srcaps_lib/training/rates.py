"""The learning rates that a run gets unless the user sets them. docs/method.md has the measurements."""

from statistics import fmean

from srcaps_lib.optimizers import SCHEDULES

_MUON_RATE, _ADAM_RATE = 5e-3, 3e-3  # For networks of up to the small size.
_SMALL_PARAMETERS = 250_000
FINE_TUNING_RATE = 2e-5
_PAPERS_TRAVEL = 1e-4 * 100_000 * (1 + 1 / 2 + 1 / 4 + 1 / 8) / 4  # Its rate, steps, and schedule's mean.


def rate_for(optimizer: str, parameters: int) -> float:
    """These optimisers move each weight by about the rate, so a whole step's length grows as the count's square root.

    Optimisers other than Muon get Adam's, and deserve `tune`.
    """
    usual = _MUON_RATE if optimizer == "Muon" else _ADAM_RATE
    share = (_SMALL_PARAMETERS / max(parameters, _SMALL_PARAMETERS)) ** 0.5
    return float(f"{usual * share:.1g}")


def loss_rate_for(rate: float, steps: int, schedule: str) -> float:
    """The network's, unless the loss's own parameters could then travel further than in the paper."""
    travel_per_rate = steps * fmean(SCHEDULES[schedule](step, 1000) for step in range(1000))
    return min(rate, float(f"{_PAPERS_TRAVEL / travel_per_rate:.3g}"))
