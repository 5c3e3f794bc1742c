"""What it takes to train and score one seed of one recipe."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch

from srcaps_lib.metrics.scoring import MetricKey
from srcaps_lib.patches import Patches
from srcaps_lib.workbook.data.splits import Splits
from srcaps_lib.workbook.networks.building import Trained
from srcaps_lib.workbook.runs import Run, RunConfig
from srcaps_lib.workbook.runs.recipe import Recipe
from srcaps_lib.workbook.runs.scores import Metrics
from srcaps_lib.workbook.settings.settings import Settings
from srcaps_lib.workbook.training.rehearsal import Rehearsal
from srcaps_lib.workbook.training.starts import Start
from srcaps_lib.workbook.training.trainee import Trainee


@dataclass(frozen=True, eq=False)
class Job:
    recipe: Recipe
    seed: int
    run: Run
    settings: Settings  # For what leaves the weights alone: devices, validation, logging.
    data: Splits
    metrics: Metrics
    start: Start | None
    rehearsal: Rehearsal
    extra_validation: MetricKey | None = None  # Followed beside PSNR.
    steps_per_worker: float = 0  # Of all the study's runs of this network, which one compilation serves.

    @property
    def trained(self) -> Trained | None:
        return self.start.trained if self.start else None

    @property
    def changes_scale(self) -> bool:
        return bool(self.start and self.start.description.scale != self.recipe.budget.scale)

    def config(self) -> RunConfig:
        config = RunConfig(
            seed=self.seed,
            recipe=self.recipe,
            pieces=self.rehearsal.pieces,
            size=None if self.start else self.settings.size,
            parameters=self.rehearsal.parameters,
            multiply_adds_per_pixel=self.rehearsal.multiply_adds_per_pixel,
            train_data=self.data.train.name,
            train_pictures=_once_each(self.data.train.signatures),
        )
        if self.start:
            earlier = self.start.description
            config.train_pictures = _once_each([*earlier.train_pictures, *config.train_pictures])
            config.has_unknown_pictures = earlier.has_unknown_pictures
            config.start_checksum, config.start_origin = self.start.checksum, self.start.origin
            config.start_history, config.start_has_whole_history = earlier.history, earlier.has_whole_history
        return config

    @property
    def multiply_adds_per_step(self) -> int:
        """Of the forward pass."""
        budget = self.recipe.budget
        return self.rehearsal.multiply_adds_per_pixel * budget.batch_size * (budget.patch_size // budget.scale) ** 2

    def trainee(self, device: torch.device) -> Trainee:
        trainee = Trainee(self.recipe, self.seed, device, self.trained)
        for shortcut in self.rehearsal.shortcuts:
            shortcut(trainee.network)
        return trainee

    def patches(self, device: torch.device, first_step: int = 0) -> Patches:
        budget = self.recipe.budget
        patches = self.data.train.patches(budget.patch_size, budget.batch_size, self.seed, budget.degradation)
        return replace(patches, device=device, first_step=first_step)


def _once_each(signatures: Iterable[Any]) -> list[dict[str, str]]:
    return list({each["pixels"]: each for each in signatures}.values())
