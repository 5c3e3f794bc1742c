"""From one arm's settings to its recipe."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from srcaps_lib.entries import REQUIRED
from srcaps_lib.errors import SettingsError
from srcaps_lib.losses.building import loss_terms
from srcaps_lib.models.building import MODELS, NO_VARIANT, variant_names
from srcaps_lib.workbook.data.cache import ImageSet
from srcaps_lib.workbook.networks.building import build_network
from srcaps_lib.workbook.networks.community import COMMUNITY
from srcaps_lib.workbook.networks.cost import count_parameters
from srcaps_lib.workbook.networks.description import Architecture
from srcaps_lib.workbook.networks.starting_weights import seeded
from srcaps_lib.workbook.own_code.faults import explained
from srcaps_lib.workbook.own_code.fingerprints import fresh_copy
from srcaps_lib.workbook.runs.recipe import Budget, Recipe
from srcaps_lib.workbook.settings import Role, Settings, names_with
from srcaps_lib.workbook.settings.keywords import (
    check_each_has_one_taker,
    defaults_of,
    entries_in,
    set_for,
    stored_keywords,
    stored_value,
)
from srcaps_lib.workbook.training.rates import check_schedule, loss_rate_for
from srcaps_lib.workbook.training.starts import Start


def draft_recipe(settings: Settings, train: ImageSet, start: Start | None, rate: float, precision: str) -> Recipe:
    """Without its code's hashes, and with a rate for the loss. A rehearsal finds those, and any need for it."""
    architecture = architecture_of(settings, start)
    entries = entries_in(
        architecture.model, architecture.variant, settings.loss, settings.augmentation, settings.schedule
    )
    check_each_has_one_taker(settings.given_keywords, entries)
    keywords: dict[str, dict[str, Any]] = defaultdict(dict)
    for kind, name in entries:
        inherited = architecture.keywords.get(name) if kind == "variant" else None
        if kind != "model" and (values := _stored(kind, name, settings, inherited)):
            keywords[kind][name] = values
    budget = {name: getattr(settings, name) for name in names_with(Role.IN_RECIPE)} | {
        "start": architecture.start,
        "start_weights": start.identity if start else None,
        "optimizer_options": settings.optimizer_arguments,
        "learning_rate": rate,
        "loss_learning_rate": None,
        "precision": precision,
        "train_fingerprint": train.fingerprint,
    }
    recipe = Recipe(
        model=architecture.model,
        options=architecture.options,
        variant=architecture.variant,
        loss=settings.loss,
        terms=loss_terms(settings.loss),
        keywords=keywords,
        budget=Budget.model_validate(budget),
    )
    check_schedule(recipe)
    return recipe.with_budget(loss_learning_rate=settings.loss_learning_rate or loss_rate_for(recipe))


def _stored(kind: str, name: str, settings: Settings, inherited: dict[str, Any] | None) -> dict[str, Any]:
    """One entry's keywords. `inherited` are those that trained weights came with."""
    chosen = set_for(kind, name, settings.given_keywords)
    if defaults_of(kind, name).get("scale") is REQUIRED:  # With a default, it may well mean something else.
        chosen.setdefault("scale", settings.scale)
    if inherited is None:
        return stored_keywords(kind, name, "", chosen)
    return inherited | {keyword: stored_value(keyword, value) for keyword, value in chosen.items()}


def architecture_of(settings: Settings, start: Start | None) -> Architecture:
    return _fine_tuned(settings, start) if start else _fresh(settings)


def parameters_of_plain(architecture: Architecture, scale: int) -> int:
    """Without its variants, and without making its weights, which may not fit. Some networks must really be built."""
    plain = replace(architecture, variant=NO_VARIANT, start="random")
    with fresh_copy({"model": MODELS[architecture.model]}), seeded():
        with suppress(Exception), torch.device("meta"):
            return count_parameters(build_network(plain, scale))
        with explained(f"The model {architecture.model} cannot be built"):
            return count_parameters(build_network(plain, scale))


def _fresh(settings: Settings) -> Architecture:
    chosen = set_for("model", settings.model, settings.given_keywords)
    options = stored_keywords("model", settings.model, settings.size, chosen)
    return Architecture(settings.model, options, settings.variant, start=settings.start)


def _fine_tuned(settings: Settings, start: Start) -> Architecture:
    """Variants add to the start's network, and options may change what its weights leave open."""
    own = start.architecture
    is_edited = settings.variant != NO_VARIANT or any(
        name in settings.given_keywords for name in names_with(Role.MODEL_OPTION)
    )
    if settings.given.get("model", own.model) != own.model or (own.model == COMMUNITY and is_edited):
        raise SettingsError(f"The network comes from {start.name}, so no model, option or variant can be set here.")
    if own.model == COMMUNITY:
        return own
    variant = "+".join(variant_names(f"{own.variant}+{settings.variant}")) or NO_VARIANT
    return replace(own, options=_stored("model", own.model, settings, own.options), variant=variant)
