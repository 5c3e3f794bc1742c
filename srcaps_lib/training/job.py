"""What it takes to train and score one seed of one recipe."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from srcaps_lib.config import Settings
from srcaps_lib.data.patches import Patches
from srcaps_lib.data.splits import Splits
from srcaps_lib.metrics import MetricKey
from srcaps_lib.models.building import Trained
from srcaps_lib.runs import Run, RunConfig
from srcaps_lib.runs.behaviour import Behaviour
from srcaps_lib.runs.recipe import Recipe
from srcaps_lib.runs.scores import Metrics
from srcaps_lib.training.starts import Start


@dataclass(frozen=True, eq=False)
class Job:
    recipe: Recipe
    seed: int
    recipe_folder: Path
    settings: Settings  # For what leaves the weights alone: devices, validation, logging.
    data: Splits
    metrics: Metrics
    start: Start | None
    multiply_adds_per_pixel: int
    behaviour: Behaviour
    code: dict[str, str]  # A hash of each piece of the user's code.
    restless: tuple[str, ...]  # The pieces that change as it runs, such as a list that it logs to.
    is_smoke_test: bool = False
    extra_validation: MetricKey | None = None  # Followed beside PSNR.
    gpu_share: float = 1.0
    steps_per_worker: float = 0  # Of all the study's runs of this network, which one compilation serves.

    @property
    def run(self) -> Run:
        return Run(self.recipe_folder / f"seed-{self.seed}")

    @property
    def trained(self) -> Trained | None:
        return self.start.trained if self.start else None

    @property
    def changes_scale(self) -> bool:
        return bool(self.start and self.start.description.scale != self.recipe.budget.scale)

    def config(self, parameters: int) -> RunConfig:
        config = RunConfig(
            seed=self.seed,
            recipe=self.recipe,
            behaviour=self.behaviour,
            code=self.code,
            parameters=parameters,
            multiply_adds_per_pixel=self.multiply_adds_per_pixel,
            train_data=self.data.train.name,
            train_pictures=_once_each(self.data.train.signatures),
            is_trial=self.is_smoke_test,
        )
        if self.start:
            earlier = self.start.description
            config.train_pictures = _once_each([*earlier.train_pictures, *config.train_pictures])
            config.has_unknown_pictures = earlier.has_unknown_pictures
            config.start_checksum, config.start_origin = self.start.checksum, self.start.origin
            config.start_history, config.start_has_whole_history = earlier.history, earlier.has_whole_history
        return config

    def patches(self, device: torch.device) -> Patches:
        budget, seed = self.recipe.budget, self.seed
        return Patches(
            self.data.train, budget.patch_size, budget.batch_size, seed, device, budget.degradation, self.gpu_share
        )


def _once_each(signatures: Iterable[Any]) -> list[dict[str, str]]:
    return list({each["pixels"]: each for each in signatures}.values())
