"""Trying a recipe before a study begins, so that its last arm cannot fail on its code days after the first began."""

from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from srcaps_lib.entries import named
from srcaps_lib.errors import CodeError, SettingsError
from srcaps_lib.fit import Batch
from srcaps_lib.losses.building import LOSSES
from srcaps_lib.models.building import MODELS
from srcaps_lib.models.network import supervised_outputs
from srcaps_lib.upscale.probe_picture import bicubic_probe_psnr, probe_psnr
from srcaps_lib.workbook.hardware import DTYPES, gpu_convolutions, has_lost_its_gpu, working_on
from srcaps_lib.workbook.networks.building import Trained, build_network
from srcaps_lib.workbook.networks.cost import count_parameters, multiply_adds_per_pixel
from srcaps_lib.workbook.networks.probing import (
    check_output,
    evaluating,
    harsh_picture,
    is_same_output,
    perturbed_weights,
    pictures,
)
from srcaps_lib.workbook.networks.starting_weights import seeded
from srcaps_lib.workbook.own_code.faults import explained
from srcaps_lib.workbook.own_code.fingerprints import Fingerprint, fresh_copy
from srcaps_lib.workbook.runs.recipe import Recipe
from srcaps_lib.workbook.runs.run import probe_side
from srcaps_lib.workbook.speed.shortcuts import (
    Shortcut,
    fold_last_steps,
    put_channels_last,
    route_on_products,
    safe_for_training,
)
from srcaps_lib.workbook.storage import checksum, digest
from srcaps_lib.workbook.training.trainee import Trainee, code_of, fingerprint_of

_BATCH = 2
_ODD_SIZE = 37, 41
_USUAL_SIDES = 8, 16, 24, 32, 48, 64
_WORST_INTERPOLATOR = 3.0  # dB under bicubic. Repeating each pixel is within that.
# Measured on a CPU, in bytes: a process with torch, and the peak over what the backward pass is handed.
_PROCESS, _PEAK_OVER_SAVED = 1.2e9, {"float32": 1.35, "bf16": 1.1, "float16": 1.1}
_COPIES_OF_WEIGHTS = 8  # Gradients, two moments, an average, and a checkpoint on its way to the disk.
# Reasoned, not measured: CUDA's context, and the copies that stay on the GPU.
_GPU_PROCESS, _GPU_COPIES_OF_WEIGHTS = 0.6e9, 5


@dataclass(frozen=True)
class Footprint:
    """What one run holds, in bytes under float32."""

    weights: float
    activations: float = 0

    def memory(self, precision: str = "float32", devices: int = 1, on_gpu: bool = False) -> float:
        """On each device."""
        activations = self.activations / devices
        if on_gpu:
            return _GPU_PROCESS + _GPU_COPIES_OF_WEIGHTS * self.weights + activations * DTYPES[precision].itemsize / 4
        return _PROCESS + _COPIES_OF_WEIGHTS * self.weights + _PEAK_OVER_SAVED[precision] * activations


@dataclass(frozen=True)
class Rehearsal:
    """What a few steps have shown about a recipe."""

    code: dict[str, str]  # A hash for each part, as a recipe has them.
    pieces: dict[str, str]  # And for each piece of those.
    modules: tuple[str, ...]
    footprint: Footprint
    parameters: int
    multiply_adds_per_pixel: int
    shortcuts: list[Shortcut]
    interpolates: bool  # An added layer can undo what the interpolating start has set.
    loss_learns: bool
    unsaved: list[str]  # What changes as it trains, although no `state_dict` holds it.
    precision_fault: str | None  # Why it needs float32.


def rehearse(recipe: Recipe, trained: Trained | None, device: torch.device) -> Rehearsal:
    """One part after the other, so that an error names the part at fault."""
    budget, before = recipe.budget, fingerprint_of(recipe)
    side = probe_side(recipe) * budget.scale
    with fresh_copy(code_of(recipe)), working_on(device), seeded(), gpu_convolutions(tuned=False):
        hr = torch.rand(_BATCH, 3, side, side).to(device)
        lr = hr[..., :: budget.scale, :: budget.scale].contiguous()
        try:
            trainee = Trainee(recipe.with_budget(patch_size=side), 0, device, trained)
            _check_network(recipe, trainee.network, lr)
        except CodeError:
            _check_patches_fit(recipe, trained)
            raise
        network, parameters = trainee.network, count_parameters(trainee.network)
        with explained(f"The network of {recipe.label} cannot enlarge a picture of 40x40"):
            gain = probe_psnr(network, budget.scale) - bicubic_probe_psnr(budget.scale)
            cost = multiply_adds_per_pixel(network, lr.shape[2])
        _check_loss(trainee, lr, hr)
        with explained(f"The gradient of {recipe.label} cannot be computed"):
            shortcuts = _shortcuts_for(recipe, trained, lr)
        for shortcut in shortcuts:
            shortcut(network)
        footprint = _footprint(recipe, trainee, lr, hr)
        buffers = [each.clone() for each in network.buffers()]
        unsaved, precision_fault = _take_steps(recipe, trainee, (lr, hr))
        if unsaved or not all(map(torch.equal, buffers, network.buffers())):
            # It may compute something else later, which no check before training can see.
            shortcuts = [each for each in shortcuts if each is put_channels_last]
    code, pieces = _code_that_stood_still(before, fingerprint_of(recipe))
    return Rehearsal(
        code=code,
        pieces=pieces,
        modules=before.modules,
        footprint=footprint,
        parameters=parameters,
        multiply_adds_per_pixel=cost,
        shortcuts=shortcuts,
        interpolates=gain > -_WORST_INTERPOLATOR,
        loss_learns=trainee.loss_learns,
        unsaved=unsaved,
        precision_fault=precision_fault,
    )


def _code_that_stood_still(before: Fingerprint, after: Fingerprint) -> tuple[dict[str, str], dict[str, str]]:
    """The hashes of its parts and of its pieces. A file that it has written to is a log, and not an input."""
    for piece, found in before.pieces.items():
        if after.pieces.get(piece) != found:
            raise CodeError(
                f"{piece} changes as it runs and cannot be copied, so each seed would begin where the last one ended. "
                "Make it inside your class or function, or ask for the argument progress."
            )
    inputs = [path for path, status in before.files.items() if after.files.get(path) == status]
    files = {f"the file {path.name}": checksum(path)[:8] for path in inputs}
    code = {part: digest(pieces) for part, pieces in before.parts.items()}
    if inputs:
        code["files"] = digest([checksum(path) for path in inputs])
    return code, before.pieces | files


def _check_network(recipe: Recipe, network: nn.Module, lr: Tensor) -> None:
    if not network.training:
        network.train()
    _check_output(recipe, network, lr)
    with torch.no_grad(), evaluating(network), perturbed_weights(network):
        image = harsh_picture(*_ODD_SIZE).to(lr.device)
        output = _check_output(recipe, network, image)
        has_extra_tails = bool(getattr(network, "extra_tails", None))
        if has_extra_tails and not is_same_output(supervised_outputs(network, image)[-1][1], output):
            raise CodeError(f"multi_scale does not apply to {recipe.label}, since it would bypass its own forward.")


def _check_patches_fit(recipe: Recipe, trained: Trained | None) -> None:
    """Windows, pooling and mirrored padding each need an input of some size."""
    scale, side = recipe.budget.scale, probe_side(recipe)
    with explained(f"The network of {recipe.label} cannot be built"):
        network = build_network(recipe.architecture, scale, trained)

    def takes(side: int) -> bool:
        with suppress(Exception), torch.no_grad():
            return network(pictures(side)).shape[2:] == (scale * side,) * 2
        return False

    if not takes(side) and (enough := next((each for each in _USUAL_SIDES if each > side and takes(each)), None)):
        raise SettingsError(
            f"{recipe.network_label} cannot take the {side} px inputs of patch_size {recipe.budget.patch_size}, but it "
            f"takes {enough} px. Set patch_size to {enough * scale}."
        )


def _check_output(recipe: Recipe, model: nn.Module, image: Tensor) -> Tensor:
    what = named("model", recipe.model, MODELS.get(recipe.model, model))
    failure = f"{what} cannot enlarge a picture of {image.shape[3]}x{image.shape[2]}"
    if not model.training:
        failure += " in eval mode. Test pictures have any size, so it may need to pad its input and crop its output"
    with explained(failure):
        output = model(image.clone(memory_format=torch.contiguous_format))
    check_output(output, image, recipe.budget.scale, what)
    return output


def _check_loss(trainee: Trainee, lr: Tensor, hr: Tensor) -> None:
    if augmentation := trainee.augmentation:
        with explained(f"The augmentation {augmentation.name} failed"):
            augmentation(lr.clone(), hr.clone(), 0.5)
    sr = (0.1 + 0.8 * hr.roll(1, dims=3)).requires_grad_()
    for name in trainee.loss.weights:
        with explained(f"The loss {name} failed"):
            terms = [trainee.loss.terms_of(name, sr, hr, lr, progress) for progress in (0.0, 0.5, 0.99)]
        values = [value for each in terms for value in each.values()]
        if any(values) and not any(value.requires_grad for value in values):
            raise CodeError(
                f"{named('loss', name, LOSSES[name])} has no gradient, so it could not affect training. "
                "Look for .item(), .detach(), NumPy or torch.no_grad() between the output and the result."
            )


def _shortcuts_for(recipe: Recipe, trained: Trained | None, lr: Tensor) -> list[Shortcut]:
    candidates: list[Shortcut] = [fold_last_steps, route_on_products]
    # LBFGS and many others' optimisers flatten weights with `view`, which needs the usual layout.
    if recipe.budget.optimizer in ("Muon", "Adam", "AdamW", "SGD"):
        candidates.append(put_channels_last)

    def build() -> nn.Module:
        return build_network(recipe.architecture, recipe.budget.scale, trained).to(lr.device).train()

    return safe_for_training(build, pictures(lr.shape[2]).to(lr.device), candidates)


def _footprint(recipe: Recipe, trainee: Trainee, lr: Tensor, hr: Tensor) -> Footprint:
    saved = {}  # The bytes that the backward pass is handed, by their address.

    def note(tensor: Tensor) -> Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with explained(f"{recipe.label} cannot be computed"), saved_tensors_hooks(note, lambda tensor: tensor):
        _ = [trainee.loss(sr, hr, lr) for _, sr in supervised_outputs(trainee.network, lr.clone())]
    weights = 0.0
    for part in (*trainee.network.parameters(), *trainee.loss.parameters()):
        saved.pop(part.data_ptr(), None)
        weights += part.nbytes if part.requires_grad else part.nbytes / _COPIES_OF_WEIGHTS  # A frozen one is held once.
    pixels = recipe.budget.batch_size * recipe.budget.patch_size**2
    return Footprint(weights, sum(saved.values()) * pixels / hr[:, 0].numel())


def _take_steps(recipe: Recipe, trainee: Trainee, batch: Batch) -> tuple[list[str], str | None]:
    """One in float32 and one in the recipe's precision. Returns what changed unsaved, and why the second failed."""
    budget, fault = recipe.budget, None
    with explained(f"{recipe.label} cannot take a step with {budget.optimizer}"):
        trainee.fit([batch], 1, precision=torch.float32, scaler=None)
    after_first = trainee.unsaved_state()
    try:
        with explained(f"{recipe.label} cannot be trained in {budget.precision}"):
            trainee.fit([batch], 2, first_step=1)
    except CodeError as error:
        if budget.precision == "float32" or has_lost_its_gpu():
            raise
        fault = str(error)
    return trainee.unsaved_state().changes_since(after_first), fault
