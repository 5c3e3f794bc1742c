"""Trying a recipe before a study begins, so that its last arm cannot fail on its code days after the first began."""

import time
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from srcaps_lib.base.errors import CodeError
from srcaps_lib.base.hardware import DTYPES, reusing_memory
from srcaps_lib.base.own_code import explained, named
from srcaps_lib.base.randomness import seeded
from srcaps_lib.losses import LOSSES
from srcaps_lib.models import MODELS
from srcaps_lib.models.building import Trained
from srcaps_lib.models.cost import multiply_adds_per_pixel
from srcaps_lib.models.network import supervised_outputs
from srcaps_lib.models.probing import evaluating, harsh_picture, is_same_output, shaken
from srcaps_lib.runs.recipe import Recipe
from srcaps_lib.training.job import Job
from srcaps_lib.training.stepper import Stepper, make_fabric

_BATCH, _SIDE = 2, 12
_ODD_SIZE = 37, 41
# Measured on a CPU, in bytes: a process with torch, and the peak over what the backward pass is handed.
_PROCESS, _PEAK_OVER_SAVED = 1.2e9, {"float32": 1.35, "bf16": 1.1, "float16": 1.1}
_COPIES_OF_WEIGHTS = 8  # Gradients, two moments, an average, and a checkpoint on its way to the disk.
# Reasoned, not measured: CUDA's context, and the copies that stay on the GPU.
_GPU_PROCESS, _GPU_COPIES_OF_WEIGHTS = 0.6e9, 5


@dataclass(frozen=True)
class Needs:
    """Memory is in bytes, under float32."""

    weights: float
    activations: float = 0
    multiply_adds_per_pixel: int = 0

    def memory(self, precision: str = "float32", devices: int = 1, on_gpu: bool = False) -> float:
        """On each device."""
        activations = self.activations / devices
        if on_gpu:
            return _GPU_PROCESS + _GPU_COPIES_OF_WEIGHTS * self.weights + activations * DTYPES[precision].itemsize / 4
        return _PROCESS + _COPIES_OF_WEIGHTS * self.weights + _PEAK_OVER_SAVED[precision] * activations


def needs_of_weights(recipe: Recipe) -> Needs:
    """Found without building them, since they may not fit."""
    with suppress(Exception), torch.device("meta"), seeded():  # Some networks cannot be built without values.
        return Needs(sum(weights.nbytes for weights in recipe.with_budget(start="random").build().parameters()))
    return Needs(0)


def rehearse(recipe: Recipe, trained: Trained | None) -> Needs:
    """Takes one small step on the CPU, one part after the other, so that an error names the part at fault."""
    budget = recipe.budget
    is_all_ours = recipe.has_our_network and not recipe.own_code
    side = min(budget.patch_size, _SIDE * budget.scale) if is_all_ours else budget.patch_size
    with seeded():
        stepper = Stepper(recipe.with_budget(patch_size=side), 0, make_fabric(torch.device("cpu"), "float32"), trained)
        lr, hr = _batch(side, budget.scale)
        _check_network(stepper, lr / 255)
        _check_loss(stepper, lr / 255, hr / 255)
        saved = _saved_for_backward(stepper, lr, hr)
        with explained(f"The gradient of {recipe.label} cannot be computed"):
            stepper.backward(0, lr, hr)
        if recipe.own_code:
            _check_shares_no_weights(stepper, trained)
        with explained(f"{recipe.label} cannot take a step with {budget.optimizer}"):
            stepper.step(0, lr, hr)
        cost = multiply_adds_per_pixel(recipe.build(trained), side // budget.scale)
    # A frozen network inside the loss is held once, with no gradient or moments.
    frozen = sum(part.nbytes for part in stepper.loss.parameters() if not part.requires_grad)
    weights = sum(saved.pop(part.data_ptr(), part.nbytes) for part in stepper.objective.parameters()) - frozen
    activations = sum(saved.values()) * budget.batch_size / _BATCH * (budget.patch_size / side) ** 2
    return Needs(weights + frozen / _COPIES_OF_WEIGHTS, activations, cost)


def check_precision(recipe: Recipe, trained: Trained | None, device: torch.device) -> None:
    """The user's network may use an operation that this device has only in float32."""
    budget = recipe.budget
    with seeded(), explained(f"{recipe.label} cannot be trained in {budget.precision}"):
        lr, hr = _batch(budget.patch_size, budget.scale)
        Stepper(recipe, 0, make_fabric(device, budget.precision), trained).backward(0, lr.to(device), hr.to(device))


def _batch(side: int, scale: int) -> tuple[Tensor, Tensor]:
    hr = torch.randint(256, (_BATCH, side, side, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
    return hr[..., ::scale, ::scale], hr


def _check_network(stepper: Stepper, lr: Tensor) -> None:
    recipe, model = stepper.recipe, stepper.model
    _check_output(recipe, model, lr)
    if recipe.has_own_network:
        with torch.no_grad(), evaluating(model), shaken(model):
            image = harsh_picture(*_ODD_SIZE)
            output = _check_output(recipe, model, image)
            if getattr(model, "extra_tails", None) and not is_same_output(
                supervised_outputs(model, image)[-1][1], output
            ):
                raise CodeError(f"multi_scale does not apply to {recipe.label}, since it would bypass its own forward.")


def _check_output(recipe: Recipe, model: nn.Module, image: Tensor) -> Tensor:
    count, colours, height, width = image.shape
    what = named("model", recipe.model, MODELS.get(recipe.model, model))
    failure = f"{what} cannot enlarge a picture of {width}x{height}"
    if not model.training:
        failure += " in eval mode. Test pictures have any size, so it may need to pad its input and crop its output"
    with explained(failure):
        output = model(image.clone(memory_format=torch.contiguous_format))
    expected = count, colours, height * recipe.budget.scale, width * recipe.budget.scale
    if not isinstance(output, Tensor):
        raise CodeError(f"{what} must return one batch of images, but returned {type(output).__name__}.")
    if output.shape != expected:
        raise CodeError(f"{what} turns {tuple(image.shape)} into {tuple(output.shape)}, not {expected}.")
    return output


def _check_loss(stepper: Stepper, lr: Tensor, hr: Tensor) -> None:
    if augmentation := stepper.objective.augmentation:
        with explained(f"The augmentation {augmentation.name} failed"):
            augmentation(lr.clone(), hr.clone(), 0.5)
    sr = (0.1 + 0.8 * hr.roll(1, dims=3)).requires_grad_()
    for name in stepper.loss.users_parts:
        with explained(f"The loss {name} failed"):
            terms = [stepper.loss.terms_of(name, sr, hr, lr, progress) for progress in (0.0, 0.5, 0.99)]
        values = [value for each in terms for value in each.values()]
        if any(values) and not any(value.requires_grad for value in values):
            raise CodeError(
                f"{named('loss', name, LOSSES[name])} has no gradient, so it could not affect training. "
                "Look for .item(), .detach(), NumPy or torch.no_grad() between the output and the result."
            )


def _saved_for_backward(stepper: Stepper, lr: Tensor, hr: Tensor) -> dict[int, int]:
    """Bytes, by their address."""
    saved = {}

    def note(tensor: Tensor) -> Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with (
        explained(f"{stepper.recipe.label} cannot be computed"),
        torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor),
    ):
        stepper.objective(lr, hr)
    return saved


def _check_shares_no_weights(stepper: Stepper, trained: Trained | None) -> None:
    recipe = stepper.recipe
    others = {*recipe.build(trained).parameters(), *recipe.build_loss().parameters()}
    for name, weights in stepper.objective.named_parameters():
        if weights in others and weights.grad is not None:
            raise CodeError(
                f"Every run of {recipe.label} would train the same {name}, so each seed would begin where the last one "
                "ended. Make that layer inside your class or function, or freeze it with requires_grad_(False)."
            )


def step_seconds(job: Job, device: torch.device) -> float:
    """The time of a real step, uncompiled."""
    times: list[float] = []
    with seeded(), reusing_memory():
        stepper = Stepper(job.recipe, 0, make_fabric(device, job.recipe.budget.precision), job.trained)
        patches = job.patches(device)
        while len(times) < 2 or sum(times[1:]) < 0.3:
            began = time.perf_counter()
            stepper.step(0, *patches.batch(0)).tolist()  # Reading the loss waits for a GPU.
            times.append(time.perf_counter() - began)
    return sum(times[1:]) / len(times[1:])
