"""From one arm's settings to its recipe."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from srcaps_lib.base.errors import CodeError, SettingsError
from srcaps_lib.base.files import digest
from srcaps_lib.base.own_code import explained
from srcaps_lib.base.randomness import seeded
from srcaps_lib.base.signatures import REQUIRED
from srcaps_lib.config import Role, Settings, names_with
from srcaps_lib.config.keywords import REGISTRIES, Entry, check_each_has_one_taker, defaults_of, entries_in, set_for
from srcaps_lib.data.cache import ImageSet
from srcaps_lib.losses import loss_terms
from srcaps_lib.models import NO_VARIANT, variant_names
from srcaps_lib.models.community import COMMUNITY
from srcaps_lib.models.cost import count_parameters
from srcaps_lib.models.description import Architecture
from srcaps_lib.optimizers import find_optimizer
from srcaps_lib.runs.fingerprints import Fingerprint, fingerprint
from srcaps_lib.runs.recipe import TRAINING_VERSION, Budget, Recipe, built_as, stored_keywords, stored_value
from srcaps_lib.training.rates import loss_rate_for
from srcaps_lib.training.starts import Start


def _read_now(label: str) -> Fingerprint:
    """`label` is like "loss mine"."""
    kind, _, name = label.partition(" ")
    return fingerprint(find_optimizer(name) if kind == "optimizer" else REGISTRIES[kind][name])


class OwnCode:
    """The user's code as it was when a study began. Running it may change the values that it names."""

    def __init__(self) -> None:
        self.fingerprints: dict[str, Fingerprint] = {}

    def definitions(self, entries: list[Entry], optimizer: str) -> dict[str, str]:
        """A hash for each of them that is the user's."""
        labels = [f"{kind} {name}" for kind, name in entries]
        if "." in optimizer:
            labels.append(f"optimizer {optimizer}")
        for label in labels:
            if label not in self.fingerprints:
                self.fingerprints[label] = _read_now(label)
        return {label: digest(self.fingerprints[label].pieces) for label in labels if self.fingerprints[label].pieces}

    def pieces(self, recipe: Recipe) -> dict[str, str]:
        self.definitions(
            entries_in(recipe.model, recipe.variant, recipe.loss, recipe.budget.augmentation), recipe.budget.optimizer
        )
        return {
            f"{piece} of the {label}": found
            for label in recipe.own_code
            for piece, found in self.fingerprints[label].pieces.items()
        }

    def changed_by_running(self, recipe: Recipe) -> tuple[str, ...]:
        """Those pieces. A counter or a generator is refused, since one seed would begin where the last one ended."""
        now = OwnCode()
        pieces_now = now.pieces(recipe)
        for label in recipe.own_code:
            for name, state in self.fingerprints[label].states.items():
                if now.fingerprints[label].states.get(name, state) != state:
                    raise CodeError(
                        f"The {label} changes the variable {name} as it runs, so each seed would begin where the last "
                        "one ended. Keep it in an attribute of a class, like self.n, or ask for the argument progress. "
                        "For random numbers, call torch, random or np.random directly: they are seeded at each step."
                    )
        return tuple(piece for piece, found in self.pieces(recipe).items() if pieces_now.get(piece) != found)


def make_recipe(settings: Settings, train: ImageSet, start: Start | None, own_code: OwnCode, rate: float) -> Recipe:
    architecture = architecture_of(settings, start)
    entries = entries_in(architecture.model, architecture.variant, settings.loss, settings.augmentation)
    check_each_has_one_taker(settings.given_keywords, entries)

    keywords = {}
    for kind, name in entries:
        if kind != "model":
            inherited = architecture.keywords.get(f"{kind} {name}")
            keywords[f"{kind} {name}"] = _stored(kind, name, settings, inherited)
    definitions = own_code.definitions(entries, settings.optimizer)
    if loss_terms(settings.loss) != {settings.loss: 1}:
        definitions["terms"] = digest(loss_terms(settings.loss))

    budget = {name: getattr(settings, name) for name in names_with(Role.IN_RECIPE)} | {
        "start": architecture.start,
        "start_weights": start.identity if start else None,
        "optimizer_options": settings.optimizer_arguments,
        "learning_rate": rate,
        "loss_learning_rate": None,
        "train_fingerprint": train.fingerprint,
        "training_version": TRAINING_VERSION,
    }
    recipe = Recipe(
        model=architecture.model,
        options=architecture.options,
        variant=architecture.variant,
        loss=settings.loss,
        keywords={label: values for label, values in keywords.items() if values},
        definitions=definitions,
        budget=Budget.model_validate(budget),
    )
    if _loss_learns(recipe):
        loss_rate = settings.loss_learning_rate or loss_rate_for(rate, settings.steps, settings.schedule)
        return recipe.with_budget(loss_learning_rate=loss_rate)
    return recipe


def _stored(kind: str, name: str, settings: Settings, inherited: dict[str, Any] | None) -> dict[str, Any]:
    """One entry's keywords. `inherited` are those that trained weights came with."""
    chosen = set_for(kind, name, settings.given_keywords)
    if defaults_of(kind, name).get("scale") is REQUIRED:  # With a default, it may well mean something else.
        chosen.setdefault("scale", settings.scale)
    if inherited is None:
        return stored_keywords(kind, name, "", chosen)
    return inherited | {keyword: stored_value(keyword, value) for keyword, value in chosen.items()}


def _loss_learns(recipe: Recipe) -> bool:
    with explained(f"The loss {recipe.loss} cannot be built"), seeded():
        return any(weights.requires_grad for weights in recipe.build_loss().parameters())


def architecture_of(settings: Settings, start: Start | None) -> Architecture:
    return _fine_tuned(settings, start) if start else _fresh(settings)


def parameters_of_plain(architecture: Architecture, scale: int) -> int:
    """Without its variants. A network that cannot be built without values is really built."""
    plain = replace(architecture, variant=NO_VARIANT, start="random")
    with suppress(Exception), torch.device("meta"), seeded():
        return count_parameters(built_as(plain, scale))
    with explained(f"The model {architecture.model} cannot be built"), seeded():
        return count_parameters(built_as(plain, scale))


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
