"""From arms to jobs: what the arms share, an arm's recipe, and its check. What would fail later is refused here."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from srcaps_lib.errors import CodeError, SettingsError
from srcaps_lib.upscale.scoring import metric_versions
from srcaps_lib.workbook.data.degradation import NONE
from srcaps_lib.workbook.hardware import best_precision, find_device, memory_of
from srcaps_lib.workbook.own_code.sources import edited_since_loading
from srcaps_lib.workbook.progress import is_interactive
from srcaps_lib.workbook.runs.finding import run_for, runs_like
from srcaps_lib.workbook.runs.recipe import PACE, Recipe
from srcaps_lib.workbook.runs.scores import Metrics
from srcaps_lib.workbook.settings.settings import Settings
from srcaps_lib.workbook.studies.designs import Study
from srcaps_lib.workbook.studies.inputs import Inputs, check_has_its_seeds
from srcaps_lib.workbook.training.job import Job
from srcaps_lib.workbook.training.loggers import check_loggers
from srcaps_lib.workbook.training.rates import fine_tuning_rate, rate_for
from srcaps_lib.workbook.training.recipe_making import architecture_of, draft_recipe, parameters_of_plain
from srcaps_lib.workbook.training.rehearsal import Footprint, Rehearsal, rehearse
from srcaps_lib.workbook.training.starts import Start, check_keeps_its_start
from srcaps_lib.workbook.workers.capacity import Capacity
from srcaps_lib.workbook.workers.cluster import cluster_precision


@dataclass
class Plan:
    """What all arms share, although no user has set it."""

    settings: Settings
    outputs: Path
    device: torch.device | None  # None on a cluster.
    metrics: Metrics
    inputs: Inputs = field(default_factory=Inputs)
    rehearsals: dict[str, Rehearsal] = field(default_factory=dict)  # By their recipes' keys, but for the pace.
    tests_of_mixed_studies: set[str | None] = field(default_factory=set)
    precision: str = "float32"  # For the arms that leave it open.
    starts_at_random: bool = False
    capacity: Capacity = field(default_factory=lambda: Capacity(1, 1, ("cpu",)))
    steps_per_worker: Counter[str] = field(default_factory=Counter)  # By network.
    notes: list[str] = field(default_factory=list)

    @property
    def is_on_gpu(self) -> bool:
        return self.device is not None and self.device.type == "cuda"

    def job(self, arm: Settings, seed: int, outputs: Path | None = None) -> Job:
        draft = recipe_of(arm, self)
        rehearsal = check(draft, self.inputs.start(arm), self)
        if rehearsal.precision_fault:
            raise CodeError(rehearsal.precision_fault)
        recipe = draft.model_copy(update={"code": rehearsal.code})
        if not rehearsal.loss_learns:
            recipe = recipe.with_budget(loss_learning_rate=None)
        return Job(
            recipe=recipe,
            seed=seed,
            run=run_for(outputs or self.outputs, recipe, seed, takes_any_code=arm.reuse == "any"),
            settings=arm,
            data=self.inputs.data(arm),
            metrics=self.metrics,
            start=self.inputs.start(arm, seed),
            rehearsal=rehearsal,
            steps_per_worker=self.steps_per_worker[recipe.network_key],
        )

    def memory(self, job: Job) -> float:
        """The bytes that one run needs on each of its devices."""
        return job.rehearsal.footprint.memory(job.recipe.budget.precision, self.settings.devices, self.is_on_gpu)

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


def plan_for(studies: list[Study], later_arms: Sequence[Settings] = ()) -> Plan:
    """Settles the precision, the kind of start and the workers. A search may try `later_arms`."""
    settings = studies[0].settings
    device = None if settings.ray_address else find_device(settings.device)
    _check_hardware(settings, device)
    plan = Plan(settings, settings.outputs, device, metric_versions(settings.scored))
    arms = [arm for study in studies for arm in study.arms.values()]
    for study in studies:
        for arm in study.arms.values():
            check_has_its_seeds(arm, study.seeds)
        if len({arm.degradation == NONE for arm in study.arms.values()}) > 1:
            plan.tests_of_mixed_studies.add(study.settings.test_degradation)  # Its clean arms share the others' rate.
    _settle_precision([*arms, *later_arms], plan)
    _settle_start([*arms, *later_arms], plan)
    for study in studies:
        _check_arms_differ(study, plan)

    jobs = [plan.job(arm, 0) for arm in arms]
    _check_edits_are_loaded(jobs, plan)
    runs_per_arm = max(len(studies[0].seeds), 3 if settings.tune else 1)  # The first round has three trials.
    memory, step_size = max(map(plan.memory, jobs)), max(job.multiply_adds_per_step for job in jobs)
    plan.capacity = Capacity.for_study(settings, len(arms) * runs_per_arm, memory, step_size)
    for job in jobs:
        plan.steps_per_worker[job.recipe.network_key] += job.recipe.budget.steps * runs_per_arm // plan.capacity.workers
    return plan


def recipe_of(arm: Settings, plan: Plan) -> Recipe:
    """As a draft, which its rehearsal completes."""
    if plan.starts_at_random and arm.start == "interpolating":
        arm = arm.changed(start="random")
    precision = plan.precision if arm.precision == "auto" else arm.precision
    if precision == "float16" and plan.device and plan.device.type == "cpu":
        precision = "bf16"  # The only short type that a CPU trains in. The run must record what it used.
    return draft_recipe(arm, plan.inputs.data(arm).train, plan.inputs.start(arm), _rate(arm, plan), precision)


def check(recipe: Recipe, start: Start | None, plan: Plan) -> Rehearsal:
    """Raises if the recipe cannot be trained."""
    key = recipe.key(*PACE)
    if key not in plan.rehearsals:
        if start:
            check_keeps_its_start(recipe, start)
        else:
            _check_weights_fit(recipe)
        rehearsed = recipe if plan.device else recipe.with_budget(precision="float32")
        rehearsal = rehearse(rehearsed, start.trained if start else None, plan.device or torch.device("cpu"))
        if start and (precision := recipe.budget.precision) not in start.description.precisions:
            fault = f"{start.name} does not support {precision}. Set precision to float32."
            rehearsal = replace(rehearsal, precision_fault=fault)
        plan.rehearsals[key] = rehearsal
    return plan.rehearsals[key]


def is_fresh(arm: Settings, plan: Plan) -> bool:
    """Whether it has layers that must learn from nothing."""
    start = plan.inputs.start(arm)
    return not start or start.description.scale != arm.scale


def _parameters(arm: Settings, plan: Plan) -> int:
    if start := plan.inputs.start(arm):
        return sum(weights.numel() for weights in start.trained.weights.values())
    return parameters_of_plain(architecture_of(arm, None), arm.scale)


def _rate(arm: Settings, plan: Plan) -> float:
    """A fresh network's is a first guess, on which `defaults` improves by trials."""
    if arm.learning_rate:
        return arm.learning_rate
    if not is_fresh(arm, plan):
        return fine_tuning_rate(arm.degradation != NONE or arm.test_degradation in plan.tests_of_mixed_studies)
    return rate_for(arm.optimizer, _parameters(arm, plan))


def _settle_precision(arms: list[Settings], plan: Plan) -> None:
    """Runs that exist keep their precision, also on another machine, and new arms join them."""
    arms = [arm for arm in arms if arm.precision == "auto"]
    if not arms:
        return
    stored = Counter({best_precision(plan.device) if plan.device else cluster_precision(plan.settings): 0})
    for arm in arms:
        unsettled = "precision", "start", "loss_learning_rate", *(() if arm.learning_rate else ("learning_rate",))
        alike = runs_like(plan.outputs, recipe_of(arm, plan), ignoring=unsettled)
        stored.update(run.config.recipe.budget.precision for run in alike)
    plan.precision = stored.most_common(1)[0][0]
    if any(check(recipe_of(arm, plan), plan.inputs.start(arm), plan).precision_fault for arm in arms):
        plan.precision = "float32"


def _settle_start(arms: list[Settings], plan: Plan) -> None:
    """An arm that began at random would lose to a control that begins as an interpolator, whatever its idea."""
    recipes = [recipe_of(arm, plan) for arm in arms if arm.start == "interpolating"]
    if unable := [recipe.network_label for recipe in recipes if not check(recipe, None, plan).interpolates]:
        plan.starts_at_random = True
        plan.notes.append(
            f"Every arm starts from random weights, since {', '.join(dict.fromkeys(unable))} cannot begin as an "
            "interpolator. Short runs then score lower, and favour what learns to copy its input soonest."
        )


def _check_hardware(settings: Settings, device: torch.device | None) -> None:
    check_loggers(settings.loggers)
    if device is None or device.type == "cpu" or settings.devices == 1:
        return
    present = torch.cuda.device_count() - (device.index or 0) if device.type == "cuda" else 1
    if settings.devices > present:
        raise SettingsError(f"devices is {settings.devices}, but only {present} can be used from {device} on.")


def _check_weights_fit(recipe: Recipe) -> None:
    needed = Footprint(4 * parameters_of_plain(recipe.architecture, recipe.budget.scale)).memory()
    if needed > (present := memory_of(torch.device("cpu"))):
        raise SettingsError(
            f"The weights of {recipe.label} alone need about {needed / 1e9:,.1f} GB to train, and this machine has "
            f"{present / 1e9:.1f} GB. Choose a smaller network."
        )


def _check_arms_differ(study: Study, plan: Plan) -> None:
    """A setting that has no effect would be reported as equivalent, as if it had been measured."""
    for arm, control in study.controls.items():
        is_asked_for = arm in study.request.values_of("loss")  # `loss l1` shows what no difference looks like.
        if control not in study.arms or is_asked_for:
            continue
        if plan.job(study.arms[arm], 0).recipe == plan.job(study.arms[control], 0).recipe:
            raise SettingsError(
                f"The arm {arm!r} would train exactly as {control} does: what it changes has no effect here."
            )


def _check_edits_are_loaded(jobs: list[Job], plan: Plan) -> None:
    """Python runs a file as it was when it was imported. Someone at a notebook means to train it as it is now."""
    edited = edited_since_loading({module for job in jobs for module in job.rehearsal.modules})
    if edited and "IPython.extensions.autoreload" not in sys.modules:
        names = ", ".join(sorted(path.name for path in edited))
        if is_interactive():
            raise CodeError(f"{names} was edited after this kernel loaded it. Restart the kernel, to train the edit.")
        plan.notes.append(f"{names} was edited after this program loaded it. These runs are of the code as it was.")
