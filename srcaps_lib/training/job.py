"""What the loop needs to train one seed of one recipe."""

from dataclasses import dataclass
from pathlib import Path

from srcaps_lib.config import Settings
from srcaps_lib.data.splits import Splits
from srcaps_lib.runs import Run
from srcaps_lib.runs.recipe import Recipe


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    seed: int
    data: Splits
    settings: Settings  # For what leaves the weights alone: devices, validation, logging.
    outputs: Path
    extra_validation: tuple[str, str] | None = None  # A protocol and metric to follow beside PSNR.

    @property
    def run(self) -> Run:
        return Run.of(self.outputs, self.recipe, self.seed)
