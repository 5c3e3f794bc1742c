"""Where a network begins: trained weights to fine-tune, and whether a start does what its name says."""

from dataclasses import dataclass, replace

import safetensors.torch
from torch import nn

from srcaps_lib.base import files, workbook
from srcaps_lib.base.errors import SettingsError
from srcaps_lib.base.own_code import explained
from srcaps_lib.base.randomness import seeded
from srcaps_lib.config import Settings
from srcaps_lib.models.building import Trained, Weights, load_what_fits, shapes_of
from srcaps_lib.models.community import CommunityNetwork
from srcaps_lib.models.description import Architecture, Description, describe
from srcaps_lib.models.rescaling import for_scale
from srcaps_lib.runs import Run
from srcaps_lib.runs.recipe import Recipe, built_as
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
    first_of_seeds: str | None = None  # If it is one of a folder of seeds, the checksum of the first.
    new_weights: tuple[str, ...] = ()  # Those that it lacks for a run of another scale.
    dropped_weights: tuple[str, ...] = ()  # Those that such a run has no place for.

    @property
    def name(self) -> str:
        return self.description.name

    @property
    def identity(self) -> str:
        """The same for all seeds of a folder, however many it gets."""
        return f"seeds {self.first_of_seeds}" if self.first_of_seeds else self.checksum

    @property
    def origin(self) -> str | None:
        """The one trained network that all seeds of an arm then go back to."""
        return self.description.origin if self.first_of_seeds else self.checksum


def seeds_in(start: str) -> dict[int, Run]:
    """Empty unless it names a folder of several."""
    runs = Run.at(workbook.method_path(start))
    return {run.config.seed: run for run in runs} if len(runs) > 1 else {}


def open_start(settings: Settings, run: Run | None = None) -> Start:
    """`run` is one of the seeds in the folder that `settings` names."""
    network = load_as_set(run.folder if run else settings.start, settings)
    description = replace(describe(network), name=workbook.short_name(settings.start))
    assert description.architecture  # Whatever is opened has one.
    weights = _weights_of(network)
    checksum = files.checksum(safetensors.torch.save(weights))[:16]
    start = Start(description, description.architecture, Trained(weights, description.architecture.variant), checksum)
    return start if description.scale == settings.scale else _at_another_scale(start, network, settings.scale)


def _weights_of(network: nn.Module) -> Weights:
    return {name: value.contiguous().clone() for name, value in network.state_dict().items()}


def _at_another_scale(start: Start, network: nn.Module, scale: int) -> Start:
    with explained(f"The network of {start.name} cannot be built for x{scale}"), seeded():
        if isinstance(network, CommunityNetwork):
            rebuilt: nn.Module = for_scale(network, scale)
        else:
            rebuilt = built_as(start.architecture, scale)
    kept, wanted = shapes_of(start.trained.weights), shapes_of(rebuilt.state_dict())
    new_weights = tuple(name for name, shape in wanted.items() if kept.get(name) != shape)
    start = replace(start, new_weights=new_weights, dropped_weights=tuple(name for name in kept if name not in wanted))
    if not isinstance(network, CommunityNetwork):
        return start
    # Such a network is known by its weights alone, so they must be whole.
    load_what_fits(rebuilt, start.trained.weights)
    return replace(start, trained=Trained(_weights_of(rebuilt)))


def as_it_started(recipe: Recipe, start: Start) -> Recipe:
    """Without what the arm changes in the start's network."""
    own = start.architecture
    return recipe.model_copy(
        update={"variant": own.variant, "options": own.options, "keywords": recipe.keywords | own.keywords}
    )


def _psnr_at_start(recipe: Recipe, trained: Trained | None = None) -> float:
    with explained(f"The network of {recipe.label} cannot enlarge a picture of 40x40"):
        return trial_psnr(recipe.network_at_start(0, trained), recipe.budget.scale)


def interpolates(recipe: Recipe) -> bool:
    """Whether the untrained network really does. An added layer can undo what the interpolating start has set."""
    return _psnr_at_start(recipe) > bicubic_trial_psnr(recipe.budget.scale) - _WORST_INTERPOLATOR


def check_keeps_its_start(recipe: Recipe, start: Start) -> None:
    """An arm that loses its trained weights would be measured by how fast it recovers, and not by its idea."""
    scale, input_side = start.description.scale, recipe.budget.patch_size // recipe.budget.scale
    recipe = recipe.with_budget(scale=scale, patch_size=scale * input_side)  # Only there do all its weights fit.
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
