"""From arms to jobs. Whatever would fail later is refused here, before any training."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import torch

from srcaps_lib.base.errors import SettingsError
from srcaps_lib.base.files import digest
from srcaps_lib.base.hardware import DTYPES, best_precision, find_device, memory_of
from srcaps_lib.base.own_code import explained
from srcaps_lib.base.workbook import short_name
from srcaps_lib.config import Settings
from srcaps_lib.config.keywords import entries_in
from srcaps_lib.config.presets import is_smoke_test
from srcaps_lib.data.degradation import NONE
from srcaps_lib.data.splits import Splits, load_splits
from srcaps_lib.experiments.crop_choice import chosen_crop
from srcaps_lib.experiments.designs import Study
from srcaps_lib.metrics import fits, missing_reason
from srcaps_lib.runs import Run, behaviour
from srcaps_lib.runs.finding import recipe_folder
from srcaps_lib.runs.recipe import TRAINING_VERSION, WEIGHTS_DRAWN_IN_TURN, Recipe
from srcaps_lib.training.capacity import Capacity, multiply_adds_per_step
from srcaps_lib.training.cluster import cluster_precision
from srcaps_lib.training.job import Job
from srcaps_lib.training.loggers import check_loggers
from srcaps_lib.training.rates import fine_tuning_rate, rate_for
from srcaps_lib.training.recipe_making import OwnCode, architecture_of, make_recipe, parameters_of_plain
from srcaps_lib.training.rehearsal import Needs, check_precision, needs_of_weights, rehearse
from srcaps_lib.training.starts import Start, check_keeps_its_start, interpolates, open_start, seeds_in
from srcaps_lib.upscale.loading import check_is_testable
from srcaps_lib.upscale.scoring import try_metrics

Made = TypeVar("Made")
_ALIKE_IN_SIZE = 2


def _data_arguments(settings: Settings) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in inspect.signature(load_splits).parameters}


def load_data(settings: Settings) -> Splits:
    return load_splits(**_data_arguments(settings))


def _without_pace(recipe: Recipe) -> str:
    """The same for recipes that differ only in how long, how fast and how precisely they train."""
    paceless = recipe.with_budget(steps=1, learning_rate=1, loss_learning_rate=1, precision="", training_version=0)
    return paceless.folder_name


def _network_of(recipe: Recipe) -> str:
    """The same for recipes whose untrained networks are."""
    budget = recipe.budget
    of_variants = [values for label, values in recipe.keywords.items() if label.startswith("variant")]
    begins = budget.scale, budget.patch_size, budget.start, budget.start_weights
    return digest([recipe.model, recipe.options, recipe.variant, of_variants, begins])


class Planner:
    """Makes the jobs of some studies, and does each slow check once for all of them.

    It also settles what all arms must share although no user has set it: the kind of start, the rate, the precision,
    and the way in which starting weights are drawn.
    """

    def __init__(self, studies: list[Study], later_arms: Sequence[Settings] = ()) -> None:
        """`later_arms` are those that a search may try."""
        self.settings, self.outputs = studies[0].settings, studies[0].settings.outputs
        self.device = None if self.settings.ray_address else find_device(self.settings.device)
        self.is_on_gpu = self.device is not None and self.device.type == "cuda"
        self.notes: list[str] = []
        self._made: dict[Hashable, Any] = {}
        self._steps_per_worker: dict[str, float] = defaultdict(float)  # By network.
        self._check_hardware()
        arms = [arm for study in studies for arm in study.arms.values()]
        self.own_code = OwnCode()
        for arm in (*arms, *later_arms):  # Before any of it runs.
            self.own_code.definitions(entries_in(arm.model, arm.variant, arm.loss, arm.augmentation), arm.optimizer)
        self.metrics = try_metrics(self.settings.scored)

        self.is_smoke_test = is_smoke_test(self.settings.preset)
        for study in studies:
            self._check_starts_have(study)
        self.network_sizes = [self._parameters(arm) for arm in arms if not arm.learning_rate and self._is_fresh(arm)]
        # Where only some arms of a study are degraded, the clean ones share their rate.
        mixed = [study for study in studies if len({arm.degradation == NONE for arm in study.arms.values()}) > 1]
        self.tests_of_mixed_studies = {study.settings.test_degradation for study in mixed}
        self.starts_at_random = False
        self._settle_start([*arms, *later_arms])
        self.auto_precision = self._choose_precision([arm for arm in arms if arm.precision == "auto"])
        self.training_version = self._choose_training_version(arms)
        for study in studies:
            self._check_arms_differ(study)

        runs_per_arm = len(studies[0].seeds)
        if self.settings.tune:
            runs_per_arm = max(runs_per_arm, 3)  # The first round's trials.
        jobs = [self.job(arm, 0) for arm in arms]
        memory, step_size = max(map(self.memory, jobs)), max(map(multiply_adds_per_step, jobs))
        self.capacity = Capacity.for_study(self.settings, len(arms) * runs_per_arm, memory, step_size)
        for job in jobs:
            steps = job.recipe.budget.steps * runs_per_arm
            self._steps_per_worker[_network_of(job.recipe)] += steps / self.capacity.workers

    def job(self, arm: Settings, seed: int, outputs: Path | None = None) -> Job:
        recipe = self._recipe(arm, self.auto_precision, self.training_version)
        self._check_precision(recipe, self._start(arm))
        folder, readings = self._folder(recipe, outputs or self.outputs), self._behaviour(recipe)
        return Job(
            recipe=recipe,
            seed=seed,
            recipe_folder=folder,
            settings=arm,
            data=self._data(arm),
            metrics=self.metrics,
            start=self._start(arm, seed),
            multiply_adds_per_pixel=self._needs(recipe, self._start(arm)).multiply_adds_per_pixel,
            behaviour=readings,
            code=self.own_code.pieces(recipe),
            restless=self._once(("restless", *recipe.own_code), lambda: self.own_code.changed_by_running(recipe)),
            is_smoke_test=self.is_smoke_test,
            steps_per_worker=self._steps_per_worker[_network_of(recipe)],
        )

    def memory(self, job: Job) -> float:
        """The bytes that one run needs on each of its devices."""
        needs = self._needs(job.recipe, job.start)
        return needs.memory(job.recipe.budget.precision, self.settings.devices, self.is_on_gpu)

    def check_memory(self, jobs: list[Job]) -> None:
        lacking = [job for job in jobs if not job.run.is_done]
        # A GPU's figure is only a guess, and a GPU that is too small says so itself at a run's first step.
        if not lacking or self.device is None or self.is_on_gpu:
            return
        largest = max(lacking, key=self.memory)
        together = min(self.capacity.workers_per_device, len(lacking))
        if self.device.type == "cpu":
            together *= self.settings.devices
        needed, present = together * self.memory(largest), memory_of(self.device)
        if needed > present:
            crowd, remedy = (f" for {together} at once", "workers, ") if together > 1 else ("", "")
            raise SettingsError(
                f"Training {largest.recipe.label} needs about {needed / 1e9:.1f} GB{crowd}, and {self.device} has "
                f"{present / 1e9:.1f} GB. Lower {remedy}batch_size, patch_size or size."
            )

    # What each arm needs, made once.

    def _once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def _data(self, arm: Settings) -> Splits:
        def load() -> Splits:
            data, (protocol, metric) = load_data(arm), arm.primary
            images = data.tests[0]
            if not fits(max(map(images.shorter_side, images.entries)), images.scale, protocol, metric):
                raise SettingsError(
                    f"primary_metric {metric} fits no image of {images.name}: {missing_reason(metric)}."
                )
            chosen_crop(arm.crop, data.tests)  # Raises now, and not after the training.
            return data

        # The cache's path follows the current folder, which is another in a search's trials.
        as_typed = [value for name, value in _data_arguments(arm).items() if name != "cache_folder"]
        return self._once(("data", *as_typed), load)

    def _seeds_of_start(self, arm: Settings) -> dict[int, Run]:
        return self._once(("seeds", arm.start), lambda: seeds_in(arm.start))

    def _start(self, arm: Settings, seed: int | None = None) -> Start | None:
        """Of a folder of seeds, the first serves for planning and for tuning."""
        if not arm.fine_tunes:
            return None

        def opened(run: Run | None) -> Start:
            key = "start", arm.start, run, arm.scale, arm.given.get("model"), repr(arm.given_keywords)
            start, tests = self._once(key, lambda: open_start(arm, run)), self._data(arm).tests
            description = start.description
            self._once((start, id(tests)), lambda: check_is_testable(description, description.scale, tests))
            return start

        runs = self._seeds_of_start(arm)
        if not runs:
            return opened(None)
        first = min(runs)
        own = opened(runs[seed if seed in runs else first])
        return replace(own, first_of_seeds=opened(runs[first]).checksum)

    def _recipe(self, arm: Settings, auto_precision: str = "float32", version: int = TRAINING_VERSION) -> Recipe:
        """It has passed its rehearsal."""
        if self.starts_at_random and arm.start == "interpolating":
            arm = arm.changed(start="random")
        start = self._start(arm)
        recipe = self._once(
            repr(arm.given), lambda: make_recipe(arm, self._data(arm).train, start, self.own_code, self._rate(arm))
        )
        self._needs(recipe, start)
        precision = auto_precision if arm.precision == "auto" else arm.precision
        if arm.precision == "float16" and self.device and self.device.type == "cpu":
            precision = "bf16"  # The only short type that a CPU trains in. The run must record what it used.
        return recipe.with_budget(precision=precision, training_version=version)

    def _needs(self, recipe: Recipe, start: Start | None) -> Needs:
        def check_and_rehearse() -> Needs:
            needed, present = needs_of_weights(recipe).memory(), memory_of(torch.device("cpu"))
            if needed > present:
                raise SettingsError(
                    f"The weights of {recipe.label} alone need about {needed / 1e9:,.1f} GB to train, and this machine "
                    f"has {present / 1e9:.1f} GB. Choose a smaller network."
                )
            if start:
                check_keeps_its_start(recipe, start)
            return rehearse(recipe, start.trained if start else None)

        return self._once(("needs", _without_pace(recipe)), check_and_rehearse)

    def _behaviour(self, recipe: Recipe) -> behaviour.Behaviour:
        budget = recipe.budget
        loss = "loss", recipe.loss, repr(recipe.keywords), budget.augmentation, budget.patch_size, budget.scale
        with explained(f"{recipe.label} fails on two fixed pictures"):
            of_network = self._once(("network", _network_of(recipe)), lambda: behaviour.of_network(recipe))
            return of_network | self._once(loss, lambda: behaviour.of_loss(recipe))

    def _folder(self, recipe: Recipe, outputs: Path) -> Path:
        return self._once(
            (recipe.folder_name, outputs), lambda: recipe_folder(outputs, recipe, self._behaviour(recipe))
        )

    def _stored_runs(self, recipe: Recipe) -> list[Run]:
        return [Run(path.parent) for path in self._folder(recipe, self.outputs).glob("seed-*/config.json")]

    # What all arms share.

    def _is_fresh(self, arm: Settings) -> bool:
        """Whether it has layers that must learn from nothing."""
        start = self._start(arm)
        return not start or start.description.scale != arm.scale

    def _parameters(self, arm: Settings) -> int:
        start = self._start(arm)
        if start:
            return sum(weights.numel() for weights in start.trained.weights.values())
        architecture = architecture_of(arm, None)
        key = "parameters", architecture.model, repr(architecture.options), arm.scale
        return self._once(key, lambda: parameters_of_plain(architecture, arm.scale))

    def _rate(self, arm: Settings) -> float:
        """Networks of about one size share the rate of the first, or a switch would change the rate as well."""
        if arm.learning_rate:
            return arm.learning_rate
        if not self._is_fresh(arm):
            return fine_tuning_rate(arm.degradation != NONE or arm.test_degradation in self.tests_of_mixed_studies)
        own = self._parameters(arm)
        alike = [size for size in self.network_sizes if max(size, own) <= _ALIKE_IN_SIZE * min(size, own)]
        return rate_for(arm.optimizer, alike[0] if alike else own)

    def _settle_start(self, arms: list[Settings]) -> None:
        """An arm that began at random would lose to a control that begins as an interpolator, whatever its idea."""
        recipes = {
            _network_of(recipe): recipe
            for recipe in (self._recipe(arm) for arm in arms if arm.start == "interpolating")
        }
        unable = [recipe for recipe in recipes.values() if not interpolates(recipe)]
        if unable:
            self.starts_at_random = True
            names = dict.fromkeys(recipe.label.replace(f" {recipe.loss}", "", 1) for recipe in unable)
            self.notes.append(
                f"Every arm starts from random weights, since {', '.join(names)} cannot begin as an interpolator. "
                "Short runs then score lower, and favour what learns to copy its input soonest."
            )

    def _choose_precision(self, arms: list[Settings]) -> str:
        """Runs that exist keep their precision, also on another machine, and new arms join them."""
        if not arms:
            return "auto"
        fastest = best_precision(self.device) if self.device else cluster_precision(self.settings)
        stored = dict.fromkeys([fastest, *DTYPES], 0)
        for precision in stored:
            for version in (WEIGHTS_DRAWN_IN_TURN, TRAINING_VERSION):
                stored[precision] += sum(len(self._stored_runs(self._recipe(arm, precision, version))) for arm in arms)
        for precision in sorted(stored, key=stored.__getitem__, reverse=True):
            try:
                for arm in arms:
                    self._check_precision(self._recipe(arm, precision), self._start(arm))
            except SettingsError:
                continue
            return precision
        return "float32"

    def _check_precision(self, recipe: Recipe, start: Start | None) -> None:
        precision, device = recipe.budget.precision, self.device
        if start and precision not in start.description.precisions:
            raise SettingsError(f"{start.name} does not support {precision}. Set precision to float32.")
        if precision == "float16" and recipe.budget.optimizer == "LBFGS":
            raise SettingsError("LBFGS cannot use float16's loss scaling. Set precision to float32 or bf16.")
        if recipe.has_own_network and device and precision != "float32":
            trained = start.trained if start else None
            self._once((precision, _network_of(recipe)), lambda: check_precision(recipe, trained, device))

    def _choose_training_version(self, arms: list[Settings]) -> int:
        """Stored runs whose weights were drawn in turn are resumed and reused, wherever the study stays as it was."""
        recipes = [self._recipe(arm, self.auto_precision) for arm in arms]
        if any(recipe.has_own_network for recipe in recipes):
            return TRAINING_VERSION
        earlier = [self._stored_runs(recipe.with_budget(training_version=WEIGHTS_DRAWN_IN_TURN)) for recipe in recipes]
        is_unfinished = any(not run.is_over for runs in earlier for run in runs)
        # Drawn in turn, weights pair only networks that have the same layers.
        are_paired = len({digest([recipe.model, recipe.options]) for recipe in recipes}) == 1
        if all(earlier) or is_unfinished:
            if not are_paired:
                self.notes.append(
                    "An earlier release began these runs. Arms of different shapes share no starting weights."
                )
            return WEIGHTS_DRAWN_IN_TURN
        if any(earlier) and are_paired and not all(map(self._stored_runs, recipes)):
            return WEIGHTS_DRAWN_IN_TURN
        return TRAINING_VERSION

    # Checks.

    def _check_hardware(self) -> None:
        check_loggers(self.settings.loggers)
        device, wanted = self.device, self.settings.devices
        if device is None or device.type == "cpu" or wanted == 1:
            return
        present = torch.cuda.device_count() - (device.index or 0) if device.type == "cuda" else 1
        if wanted > present:
            raise SettingsError(f"devices is {wanted}, but only {present} can be used from {device} on.")

    def _check_starts_have(self, study: Study) -> None:
        for arm in study.arms.values():
            present = self._seeds_of_start(arm) if arm.fine_tunes else {}
            missing = [seed for seed in study.seeds if seed not in present]
            if present and missing:
                raise SettingsError(
                    f"Each seed continues from the same seed of {short_name(arm.start)}, which has no seed "
                    f"{missing[0]}. Train it with more seeds, ask for fewer, or name one seed for all to share."
                )

    def _check_arms_differ(self, study: Study) -> None:
        """A setting that has no effect would be reported as equivalent, as if it had been measured."""
        for arm, control in study.controls.items():
            is_asked_for = arm in study.request.values_of("loss")  # `loss l1` shows what no difference looks like.
            if control not in study.arms or is_asked_for:
                continue
            if self.job(study.arms[arm], 0).recipe == self.job(study.arms[control], 0).recipe:
                raise SettingsError(
                    f"The arm {arm!r} would train exactly as {control} does: what it changes has no effect here."
                )
