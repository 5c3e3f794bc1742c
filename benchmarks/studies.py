"""How well a dry run foresees a study."""

import time

from benchmarks.measure import gigabytes, isolated, show
from srcaps_lib import train


def _foreseen_and_used(parameters: dict[str, object]) -> tuple[float, float, float, float]:
    (foreseen,) = train(**parameters, dry_run=True).summary.itertuples()
    began = time.perf_counter()
    train(**parameters)
    return foreseen.seconds, time.perf_counter() - began, foreseen.gigabytes, gigabytes()


def forecast() -> None:
    paper = {"size": "paper", "steps": 4, "batch_size": 4, "patch_size": 128, "validations": 1, "preset": "smoke"}
    for name, parameters in {"quick": {}, "paper size": paper, "in float32": paper | {"precision": "float32"}}.items():
        figure = "{:.0f} s for {:.0f}; {:.1f} GB for {:.1f}".format(*isolated(_foreseen_and_used, parameters))
        show(f"a dry run's estimates against the run: {name}", figure)
