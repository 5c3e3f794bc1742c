"""The learning rates that a run gets unless the user sets them."""

_MUON_RATE, _ADAM_RATE, _FINE_TUNING_RATE = 5e-3, 3e-3, 2e-4


def default_rate(name: str, fine_tunes: bool) -> float:
    """Chosen on validation images for Muon and Adam. Other optimisers get Adam's, and deserve `tune`."""
    if fine_tunes:
        return _FINE_TUNING_RATE
    return _MUON_RATE if name == "Muon" else _ADAM_RATE
