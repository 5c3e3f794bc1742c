"""Trained weights to fine-tune, and whether an arm keeps them."""

from dataclasses import dataclass, replace

import safetensors.torch
from torch import nn

from srcaps_lib.errors import SettingsError
from srcaps_lib.upscale.loading import load_as_set
from srcaps_lib.upscale.probe_picture import probe_psnr
from srcaps_lib.workbook import paths, storage
from srcaps_lib.workbook.networks.building import (
    Trained,
    Weights,
    build_network,
    load_what_fits,
    network_at_start,
    shapes_of,
)
from srcaps_lib.workbook.networks.community import CommunityNetwork, for_scale
from srcaps_lib.workbook.networks.description import Architecture, Description, describe
from srcaps_lib.workbook.networks.starting_weights import seeded
from srcaps_lib.workbook.own_code.faults import explained
from srcaps_lib.workbook.runs import Run
from srcaps_lib.workbook.runs.recipe import Recipe
from srcaps_lib.workbook.settings import Settings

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
    runs = Run.at(paths.method_path(start))
    return {run.config.seed: run for run in runs} if len(runs) > 1 else {}


def open_start(settings: Settings, run: Run | None = None) -> Start:
    """`run` is one of the seeds in the folder that `settings` names."""
    network = load_as_set(run.folder if run else settings.start, settings)
    description = replace(describe(network), name=paths.short_name(settings.start))
    assert description.architecture  # Whatever is opened has one.
    weights = _weights_of(network)
    checksum = storage.checksum(safetensors.torch.save(weights))[:16]
    start = Start(description, description.architecture, Trained(weights, description.architecture.variant), checksum)
    return start if description.scale == settings.scale else _at_another_scale(start, network, settings.scale)


def _weights_of(network: nn.Module) -> Weights:
    return {name: value.contiguous().clone() for name, value in network.state_dict().items()}


def _at_another_scale(start: Start, network: nn.Module, scale: int) -> Start:
    with explained(f"The network of {start.name} cannot be built for x{scale}"), seeded():
        if isinstance(network, CommunityNetwork):
            rebuilt: nn.Module = for_scale(network, scale)
        else:
            rebuilt = build_network(start.architecture, scale)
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
        update={"variant": own.variant, "options": own.options, "keywords": recipe.keywords | {"variant": own.keywords}}
    )


def _psnr_at_start(recipe: Recipe, trained: Trained | None = None) -> float:
    with explained(f"The network of {recipe.label} cannot enlarge a picture of 40x40"):
        return probe_psnr(network_at_start(recipe, 0, trained), recipe.budget.scale)


def check_keeps_its_start(recipe: Recipe, start: Start) -> None:
    """An arm that loses its trained weights would be measured by how fast it recovers, and not by its idea."""
    scale, input_side = start.description.scale, recipe.budget.patch_size // recipe.budget.scale
    recipe = recipe.with_budget(scale=scale, patch_size=scale * input_side)  # Only there do all its weights fit.
    without = recipe.model_copy(update={"variant": start.architecture.variant})
    if recipe.options != start.architecture.options:
        with explained(f"The network of {recipe.label} cannot be built"), seeded():
            fits = shapes_of(build_network(without.architecture, scale).state_dict()) == shapes_of(
                start.trained.weights
            )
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
