"""Trying a recipe before a study begins: whether it can take a step, and what memory and time it will need."""

import time
from dataclasses import dataclass

import torch
from torch import Tensor

from srcaps_lib.base.errors import SettingsError, WorkbookError
from srcaps_lib.base.hardware import reusing_memory
from srcaps_lib.models.network import Network
from srcaps_lib.runs.recipe import Recipe, Weights
from srcaps_lib.training.job import Job
from srcaps_lib.training.stepper import Stepper, make_fabric

_BATCH, _SIDE = 2, 12
# Measured on a CPU, in bytes: a process with torch, and the peak over what the backward pass is handed.
_PROCESS, _PEAK_OVER_SAVED = 1.2e9, {"float32": 1.35, "bf16": 1.1, "float16": 1.1}
_COPIES_OF_WEIGHTS = 8  # Gradients, two moments, an average, and a checkpoint on its way to the disk.


@dataclass(frozen=True)
class Memory:
    """In bytes, under float32."""

    weights: float
    activations: float

    def per_device(self, precision: str, devices: int) -> float:
        return _PROCESS + _COPIES_OF_WEIGHTS * self.weights + _PEAK_OVER_SAVED[precision] * self.activations / devices


def rehearse(recipe: Recipe, start: Weights | None) -> Memory:
    """Takes one small step, so that a study's last arm cannot fail on its settings days after the first began."""
    budget, saved = recipe.budget, dict[int, int]()

    def note(tensor: Tensor) -> Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.random.fork_rng(devices=[]):
        try:
            # Other networks, and users' own losses, may need the real patch size.
            is_ours = recipe.definitions.keys() <= {"terms"} and isinstance(recipe.build(start), Network)
            side = min(budget.patch_size, _SIDE * budget.scale) if is_ours else budget.patch_size
            fabric = make_fabric(torch.device("cpu"), "float32")
            stepper = Stepper(recipe.with_budget(patch_size=side), 0, fabric, start)
            hr = torch.randint(256, (_BATCH, side, side, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
            lr = hr[..., :: budget.scale, :: budget.scale]
            if (shape := stepper.model(lr / 255).shape) != hr.shape:
                raise SettingsError(
                    f"{recipe.model} turns {tuple(lr.shape)} into {tuple(shape)}, not {tuple(hr.shape)}."
                )
            with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
                stepper.objective(lr, hr)
            stepper.step(0, lr, hr)
        except WorkbookError:
            raise
        except Exception as error:
            raise SettingsError(
                f"{recipe.label} cannot take a step with {budget.optimizer}: {type(error).__name__}: {error}"
            ) from error
    weights = sum(saved.pop(part.data_ptr(), part.nbytes) for part in stepper.objective.parameters())
    activations = sum(saved.values()) * budget.batch_size / _BATCH * (budget.patch_size / side) ** 2
    return Memory(weights, activations)


def step_seconds(job: Job, device: torch.device) -> float:
    """The time of a real step, uncompiled."""
    fabric, times = make_fabric(device, job.recipe.budget.precision), list[float]()
    with torch.random.fork_rng(devices=[]), reusing_memory():
        stepper, patches = Stepper(job.recipe, 0, fabric, job.start.weights if job.start else None), job.patches(device)
        while len(times) < 2 or sum(times[1:]) < 0.3:
            began = time.perf_counter()
            stepper.step(0, *patches.batch(0)).tolist()  # Reading the loss waits for a GPU.
            times.append(time.perf_counter() - began)
    return sum(times[1:]) / len(times[1:])
