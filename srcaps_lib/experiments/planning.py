"""From arms to jobs. Whatever would fail later is refused here, before any training."""

from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

import torch

from srcaps_lib.base.errors import SettingsError
from srcaps_lib.base.files import digest
from srcaps_lib.base.hardware import DTYPES, best_precision, find_device, memory_of
from srcaps_lib.config import Settings
from srcaps_lib.data.splits import Splits, load_splits
from srcaps_lib.experiments.designs import Study
from srcaps_lib.metrics import fits, missing_reason
from srcaps_lib.runs import behaviour
from srcaps_lib.runs.recipe import COMMUNITY, Recipe, make_recipe
from srcaps_lib.runs.shelf import recipe_folder
from srcaps_lib.training.cluster import cluster_precision
from srcaps_lib.training.job import Job
from srcaps_lib.training.loggers import check_loggers
from srcaps_lib.training.rehearsal import Memory, rehearse
from srcaps_lib.training.starts import Start, open_start
from srcaps_lib.training.workers import Capacity
from srcaps_lib.upscale.scoring import try_metrics

Made = TypeVar("Made")
_DATA = (
    *("train_data", "validation_data", "test_data", "scale", "patch_size", "exclude", "holdout", "validation_images"),
    *("white_level", "degradation", "test_degradation"),
)


def load_data(settings: Settings) -> Splits:
    return load_splits(**{name: getattr(settings, name) for name in _DATA}, cache_folder=settings.cache_folder)


class Planner:
    """Makes the jobs of some studies, and does each slow check once for all of them."""

    def __init__(self, studies: list[Study]) -> None:
        self.settings, self.outputs = studies[0].settings, studies[0].settings.outputs
        self._made: dict[Hashable, Any] = {}
        self.device = None if self.settings.ray_address else find_device(self.settings.device)
        self._check_hardware()
        self.metrics = try_metrics(self.settings.scored)
        arms = [arm for study in studies for arm in study.arms.values()]
        self.auto_precision = self._choose_precision([arm for arm in arms if arm.precision == "auto"])
        for study in studies:
            self._check_arms_differ(study)
        # A tuned study has at least three trials of each arm to spread.
        runs = len(arms) * max(len(studies[0].seeds), 3 * bool(self.settings.tune))
        largest = max(self.memory(self.job(arm, 0)) for arm in arms)
        self.capacity = Capacity.for_study(self.settings, runs, largest)

    def _once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def job(self, settings: Settings, seed: int, outputs: Path | None = None) -> Job:
        """`settings` are one arm's."""
        data = self._once(tuple(getattr(settings, name) for name in _DATA), lambda: self._load(settings))
        start = self._once(settings.start, lambda: open_start(settings.start)) if settings.fine_tunes else None
        recipe = self._once(repr(settings), lambda: self._recipe(settings, data, start))
        recipe = recipe.with_budget(precision=self._precision(settings, start))
        self._rehearsed(recipe, start)
        budget = recipe.budget
        network = digest([recipe.model, recipe.options, recipe.variant, budget.scale, budget.start, budget.patch_size])
        readings = self._once(network, lambda: behaviour.of_network(recipe)) | self._once(
            (recipe.loss, budget.patch_size), lambda: behaviour.of_loss(recipe.loss, budget.patch_size)
        )
        place = outputs or self.outputs
        folder = self._once((recipe.folder_name, place), lambda: recipe_folder(place, recipe, readings))
        return Job(recipe, readings, seed, folder, data, self.metrics, settings, start)

    def memory(self, job: Job) -> float:
        """The bytes that one run needs on each of its devices."""
        return self._rehearsed(job.recipe, job.start).per_device(job.recipe.budget.precision, self.settings.devices)

    def check_memory(self, jobs: list[Job]) -> None:
        lacking = [job for job in jobs if not job.run.is_done]
        if not lacking or self.device is None:
            return
        largest = max(lacking, key=self.memory)
        together = min(self.capacity.workers_per_device, len(lacking))
        together *= self.settings.devices if self.device.type == "cpu" else 1
        if (needed := together * self.memory(largest)) > (present := memory_of(self.device)):
            crowd, remedy = (f" for {together} at once", "workers, ") if together > 1 else ("", "")
            raise SettingsError(
                f"Training {largest.recipe.label} needs about {needed / 1e9:.1f} GB{crowd}, and {self.device} has "
                f"{present / 1e9:.1f} GB. Lower {remedy}batch_size, patch_size or size."
            )

    def _recipe(self, settings: Settings, data: Splits, start: Start | None) -> Recipe:
        if start is None:
            return make_recipe(settings, data.train)
        self._once((start, id(data)), lambda: start.check_unseen(data.tests))
        named = settings.model or start.model == COMMUNITY
        recipe = make_recipe(settings if named else settings.changed(model=start.model), data.train)
        return start.adopted_by(recipe, settings)

    def _rehearsed(self, recipe: Recipe, start: Start | None) -> Memory:
        alike = recipe.with_budget(steps=1, learning_rate=1, loss_learning_rate=1, precision="")
        return self._once(alike.folder_name, lambda: rehearse(recipe, start.weights if start else None))

    def _load(self, settings: Settings) -> Splits:
        data, (protocol, metric) = load_data(settings), settings.primary
        images = data.tests[0]
        if not fits(max(map(images.shorter_side, images.entries)), images.scale, protocol, metric):
            raise SettingsError(f"primary_metric {metric} fits no image of {images.name}: {missing_reason(metric)}.")
        return data

    def _check_hardware(self) -> None:
        check_loggers(self.settings.loggers)
        if (device := self.device) and (wanted := self.settings.devices) > 1:
            present = {"cuda": torch.cuda.device_count() - (device.index or 0), "cpu": wanted}.get(device.type, 1)
            if wanted > present:
                raise SettingsError(f"devices is {wanted}, but only {present} can be used from {device} on.")

    def _precision(self, settings: Settings, start: Start | None) -> str:
        precision = self.auto_precision if settings.precision == "auto" else settings.precision
        if precision == "float16" and self.device and self.device.type == "cpu" and settings.precision != "auto":
            precision = "bf16"  # The only short type that a CPU trains in. The run must record what it used.
        if start and precision not in (start.precisions or DTYPES):
            raise SettingsError(f"{start.name} does not support {precision}. Set precision to float32.")
        if precision == "float16" and settings.optimizer == "LBFGS":
            raise SettingsError("LBFGS cannot use float16's loss scaling. Set precision to float32 or bf16.")
        return precision

    def _choose_precision(self, arms: list[Settings]) -> str:
        """Runs that exist keep their precision, also on another machine, and new arms join them."""
        if not arms:
            return "auto"
        best = best_precision(self.device) if self.device else cluster_precision(self.settings)

        def started(precision: str) -> int:
            self.auto_precision = precision
            try:
                return sum(len(list(self.job(arm, 0).recipe_folder.glob("seed-*/config.json"))) for arm in arms)
            except SettingsError:  # Some arm cannot use it. Any other fault recurs when the jobs are made.
                return -1

        return max([best, *DTYPES], key=started)

    def _check_arms_differ(self, study: Study) -> None:
        """A setting that has no effect would be reported as equivalent, as if it had been measured."""
        for arm, control in study.controls.items():
            if control in study.arms and arm not in study.settings.loss:
                ours, theirs = (self.job(study.arms[name], 0).recipe for name in (arm, control))
                if ours == theirs:
                    raise SettingsError(
                        f"The arm {arm!r} would train exactly as {control} does: what it changes has no effect here."
                    )
