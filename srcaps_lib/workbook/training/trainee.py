"""What a recipe trains: its network, loss and optimiser, built from a seed and handed to `fit`."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from srcaps_lib.augmentations import NO_AUGMENTATION, Augmentation
from srcaps_lib.fit import Batch, Terms, fit
from srcaps_lib.images.resizing import downscale
from srcaps_lib.losses.building import WeightedSum
from srcaps_lib.optimizers import Average, build_optimizer, find_optimizer
from srcaps_lib.patches import Patches
from srcaps_lib.seeding import seed_for
from srcaps_lib.workbook.data.degradation import NONE, degrade
from srcaps_lib.workbook.hardware import DTYPES
from srcaps_lib.workbook.networks.building import Trained, Weights, network_at_start
from srcaps_lib.workbook.networks.starting_weights import seeded
from srcaps_lib.workbook.own_code.faults import explained
from srcaps_lib.workbook.own_code.fingerprints import Fingerprint, Parts, fingerprint
from srcaps_lib.workbook.own_code.registries import REGISTRIES
from srcaps_lib.workbook.own_code.state import UnsavedState
from srcaps_lib.workbook.runs.recipe import Recipe


def build_recipes_loss(recipe: Recipe) -> WeightedSum:
    keywords = {name: recipe.keywords_of("loss", name) for name in recipe.terms}
    return WeightedSum(recipe.loss, recipe.budget.patch_size, keywords)


def code_of(recipe: Recipe) -> Parts:
    """Where a fingerprint begins, to reach all that decides the weights."""
    budget = recipe.budget
    parts = {f"{kind} {name}": REGISTRIES[kind][name] for kind, name in recipe.entries}
    parts[f"optimizer {budget.optimizer}"] = find_optimizer(budget.optimizer)
    parts["training"] = Trainee, Patches, downscale
    if budget.degradation != NONE:
        parts["degradation"] = degrade
    return parts


def fingerprint_of(recipe: Recipe) -> Fingerprint:
    return fingerprint(code_of(recipe), [recipe.options, recipe.keywords, recipe.budget.optimizer_options])


class Trainee:
    def __init__(self, recipe: Recipe, seed: int, device: torch.device, trained: Trained | None = None) -> None:
        budget = self.budget = recipe.budget
        self.seed = seed
        with explained(f"The network of {recipe.label} cannot be built"):
            self.network = network_at_start(recipe, seed, trained).to(device)
        with explained(f"The loss {recipe.loss} cannot be built"), seeded(seed_for(seed, "loss")):
            self.loss = build_recipes_loss(recipe).to(device)
        self.augmentation = None
        if (name := budget.augmentation) != NO_AUGMENTATION:
            with explained(f"The augmentation {name} cannot be built"), seeded(seed_for(seed, "batches")):
                self.augmentation = Augmentation(name, recipe.keywords_of("augmentation", name), budget.patch_size)
        self.schedule = recipe.schedule
        self.loss_learns = any(weights.requires_grad for weights in self.loss.parameters())
        rates = budget.learning_rate, budget.beta2, self.loss, budget.loss_learning_rate if self.loss_learns else None
        with explained(f"{recipe.label} cannot take a step with {budget.optimizer}"):
            self.optimizer = build_optimizer(budget.optimizer, self.network, *rates, **budget.optimizer_options)
        self.scaler = torch.amp.GradScaler(device.type, enabled=budget.precision == "float16")
        self.average = Average(self.network, budget.ema) if budget.ema else None
        self.error = torch.zeros((), device=device)  # Of the last output. It shows a blow-up under any loss.
        self.loss_at_start = copy.deepcopy(self.loss.state_dict())

    def _terms(self, sr: Tensor, hr: Tensor, lr: Tensor, progress: float) -> Terms:
        self.error.copy_((sr.detach() - hr).abs().mean())
        return self.loss.terms(sr, hr, lr, progress)

    def rate_share(self, step: int) -> float:
        """Of the whole run, also while only a step or two are rehearsed."""
        return self.schedule(min(step, self.budget.steps - 1), self.budget.steps)

    def fit(self, batches: Iterable[Batch], steps: int, **keywords: Any) -> None:
        usual = {
            "schedule": lambda step, _: self.rate_share(step),
            "augmentation": self.augmentation,
            "precision": DTYPES[self.budget.precision],
            "scaler": self.scaler,
            "gradient_clip": self.budget.gradient_clip,
            "average": self.average,
            "seed": self.seed,
        }
        fit(self.network, self._terms, self.optimizer, batches, steps, **usual | keywords)

    @property
    def result(self) -> Weights:
        """The weights that are validated, scored and saved."""
        return self.average.weights if self.average else self.network.state_dict()

    def changed_loss_weights(self) -> Weights:
        """The others, such as those of a frozen network, are built again."""
        changed = self.loss.state_dict()
        for name, value in self.loss_at_start.items():
            if isinstance(value, Tensor) and value.equal(changed[name]):
                del changed[name]
        return changed

    def state_dict(self) -> dict[str, Any]:
        return {
            "network": self.network.state_dict(),
            "loss": self.changed_loss_weights(),
            "optimizer": self.optimizer.state_dict(),
            "average": self.average and self.average.weights,
            "scaler": self.scaler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.loss.load_state_dict(self.loss_at_start | state["loss"])
        full_rates = [group["lr"] for group in self.optimizer.param_groups]  # Older checkpoints hold the step's own.
        self.optimizer.load_state_dict(state["optimizer"])
        for group, rate in zip(self.optimizer.param_groups, full_rates, strict=True):
            group["lr"] = rate
        self.scaler.load_state_dict(state["scaler"])
        if self.average:
            for name, value in self.average.weights.items():
                value.copy_(state["average"][name])

    def unsaved_state(self) -> UnsavedState:
        return UnsavedState([self.network, self.loss], self.optimizer, self.augmentation, self.schedule)
