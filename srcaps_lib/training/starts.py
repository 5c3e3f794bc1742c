"""Where a network begins: trained weights to fine-tune, and whether a start does what its name says."""

from dataclasses import dataclass

import safetensors.torch

from srcaps_lib.base import files
from srcaps_lib.base.errors import SettingsError
from srcaps_lib.base.own_code import explained
from srcaps_lib.base.randomness import seeded
from srcaps_lib.config import Settings
from srcaps_lib.models.building import Trained, shapes_of
from srcaps_lib.models.description import Architecture, Description, describe
from srcaps_lib.runs.recipe import Recipe
from srcaps_lib.upscale.loading import load_as_set
from srcaps_lib.upscale.trial import bicubic_trial_psnr, trial_psnr

_WORST_INTERPOLATOR = 3.0  # dB under bicubic. Repeating each pixel is within that.
_MOST_A_VARIANT_MAY_COST = 1.0  # dB, of trained weights.


@dataclass(frozen=True, eq=False)
class Start:
    description: Description
    architecture: Architecture
    trained: Trained
    checksum: str

    @property
    def name(self) -> str:
        return self.description.name


def open_start(settings: Settings) -> Start:
    network = load_as_set(settings.start, settings)
    description = describe(network)
    assert description.architecture  # Whatever is opened has one.
    weights = {name: value.contiguous().clone() for name, value in network.state_dict().items()}
    checksum = files.checksum(safetensors.torch.save(weights))[:16]
    return Start(description, description.architecture, Trained(weights, description.architecture.variant), checksum)


def _psnr_at_start(recipe: Recipe, trained: Trained | None = None) -> float:
    with explained(f"The network of {recipe.label} cannot enlarge a picture of 40x40"):
        return trial_psnr(recipe.network_at_start(0, trained), recipe.budget.scale)


def interpolates(recipe: Recipe) -> bool:
    """Whether the untrained network really does. An added layer can undo what the interpolating start has set."""
    return _psnr_at_start(recipe) > bicubic_trial_psnr(recipe.budget.scale) - _WORST_INTERPOLATOR


def check_keeps_its_start(recipe: Recipe, start: Start) -> None:
    """An arm that loses its trained weights would be measured by how fast it recovers, and not by its idea."""
    without = recipe.model_copy(update={"variant": start.architecture.variant})
    if recipe.options != start.architecture.options:
        with explained(f"The network of {recipe.label} cannot be built"), seeded():
            fits = shapes_of(without.build().state_dict()) == shapes_of(start.trained.weights)
        if not fits:
            changed = {
                name: value for name, value in recipe.options.items() if value != start.architecture.options.get(name)
            }
            raise SettingsError(f"The weights of {start.name} do not fit {changed}. Leave those unset.")
    if recipe.variant == start.architecture.variant:
        return
    before, after = _psnr_at_start(without, start.trained), _psnr_at_start(recipe, start.trained)
    if after < before - _MOST_A_VARIANT_MAY_COST:
        raise SettingsError(
            f"The variant {recipe.variant} wrecks the weights of {start.name}: before any training, a built-in picture "
            f"falls from {before:.1f} to {after:.1f} dB. Let what it adds start as zero or as the identity, or "
            "compare it from fresh weights, with start interpolating."
        )
