"""Weights to fine-tune from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import safetensors.torch

from srcaps_lib.base import files, workbook
from srcaps_lib.base.errors import SettingsError
from srcaps_lib.config import Settings
from srcaps_lib.data.cache import ImageSet, refuse
from srcaps_lib.data.likeness import Signature, shared_pictures
from srcaps_lib.models import NO_VARIANT, scale_of, variant_names
from srcaps_lib.runs.recipe import COMMUNITY, Recipe, Weights, definitions_of, stored_options
from srcaps_lib.upscale import find_run, load_model


@dataclass(frozen=True, eq=False)
class Start:
    name: str
    weights: Weights
    checksum: str
    scale: int
    model: str
    options: dict[str, Any]
    variant: str
    first_start: str  # How those weights began. That decides which channels `partial_conv` leaves alone.
    pictures: list[Signature]
    has_unknown_pictures: bool
    precisions: tuple[str, ...] | None  # None: any.
    notes: tuple[str, ...]

    def check_unseen(self, tests: tuple[ImageSet, ...]) -> None:
        refuse_training_pictures(self.name, self.pictures, tests)

    def adopted_by(self, recipe: Recipe, settings: Settings) -> Recipe:
        """`recipe` with this architecture. Variants add to it, and options may change what the weights leave open."""
        if self.scale != settings.scale:
            raise SettingsError(f"{self.name} enlarges x{self.scale}, but scale is {settings.scale}.")
        edits = settings.model_overrides or recipe.variant != NO_VARIANT
        if settings.model[:1] not in ((), (self.model,)) or (self.model == COMMUNITY and edits):
            raise SettingsError(f"The network comes from {self.name}, so no model, option or variant can be set here.")
        options = self.options
        if settings.model_overrides:
            changed = stored_options(self.model, "", settings.model_overrides)
            options = options | {name: changed[name] for name in settings.model_overrides}
        own = {"model": self.model, "options": options, "variant": self.variant}
        recipe, wanted = recipe.model_copy(update=own).with_budget(start=self.first_start), recipe.variant
        if options != self.options and _shapes(recipe.build().state_dict()) != _shapes(self.weights):
            raise SettingsError(f"The weights of {self.name} do not fit {settings.model_overrides}. Leave those unset.")
        variant = "+".join(variant_names(f"{self.variant}+{wanted}")) or NO_VARIANT
        update = {"variant": variant, "definitions": definitions_of(self.model, variant, recipe.loss)}
        return recipe.model_copy(update=update).with_budget(start_weights=self.checksum)


def refuse_training_pictures(name: str, pictures: Sequence[Any], tests: tuple[ImageSet, ...]) -> None:
    shared = ((images, index) for images in tests for _, index in shared_pictures(pictures, images.signatures))
    refuse([f"{name} was trained on {s.name}/{s.entries[i].name}, so it cannot be tested on it." for s, i in shared])


def _shapes(weights: Weights) -> dict[str, Any]:
    return {name: value.shape for name, value in weights.items()}


def open_start(source: str) -> Start:
    """`source` is whatever `load_model` opens."""
    model, run = load_model(source), find_run(source)
    weights = {name: value.contiguous().clone() for name, value in model.state_dict().items()}
    if run:
        recipe = run.config.recipe
        network = recipe.model, recipe.options, recipe.variant, recipe.budget.start
    else:
        name, options = getattr(model, "architecture", (COMMUNITY, {}))
        network = name, options and stored_options(name, "", options), NO_VARIANT, "random"
    return Start(
        run.name if run and source not in workbook.SHIPPED_MODELS else workbook.as_named(source).name,
        weights,
        files.checksum(safetensors.torch.save(weights))[:16],
        scale_of(model),
        *network,
        pictures=run.config.train_pictures if run else [],  # type: ignore[arg-type]
        has_unknown_pictures=run is None or run.config.has_unknown_pictures,
        precisions=getattr(model, "precisions", None),
        notes=getattr(model, "notes", ()),
    )
