"""Everything that decides a run's weights, apart from its seed. Its hash names the run."""

import ast
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator
from torch import nn

from srcaps_lib.augmentations import NO_AUGMENTATION, Augmentation
from srcaps_lib.base.errors import SettingsError
from srcaps_lib.base.files import digest, slug
from srcaps_lib.base.randomness import built_by_name, seeded
from srcaps_lib.base.signatures import OFFERED, REQUIRED
from srcaps_lib.config import Role, has_role, names_with
from srcaps_lib.config.keywords import defaults_of, spellings
from srcaps_lib.config.settings import FIELDS
from srcaps_lib.losses import WeightedSum, loss_terms
from srcaps_lib.models import NO_VARIANT, community, variant_names
from srcaps_lib.models.building import Trained, assemble
from srcaps_lib.models.community import COMMUNITY
from srcaps_lib.models.description import Architecture
from srcaps_lib.models.silencing import layers_to_silence, silence

# Raise this when a change to the loop or the data would train one recipe to other weights. A test notices.
TRAINING_VERSION = 2
WEIGHTS_DRAWN_IN_TURN = 1  # The version whose starting weights came from one stream, and not each from its name.


class Budget(BaseModel):
    """How much a run trains, and how.

    Any other setting with `Role.IN_RECIPE` is an attribute too. It is stored only when it differs from its default,
    so adding one leaves the names of all runs as they are.
    """

    model_config = ConfigDict(frozen=True, extra="allow")

    scale: int
    start: str
    steps: int
    batch_size: int
    patch_size: int
    optimizer: str
    optimizer_options: dict[str, Any]
    beta2: float
    learning_rate: float
    loss_learning_rate: float | None  # None if the loss has nothing to learn.
    schedule: str
    precision: str
    train_fingerprint: str
    training_version: int
    start_weights: str | None = None  # A hash of the weights that are fine-tuned.

    @model_validator(mode="before")
    @classmethod
    def _leave_defaults_unsaid(cls, values: dict[str, Any]) -> dict[str, Any]:
        stored = {}
        for name, value in values.items():
            value = tuple(value) if isinstance(value, list) else value  # JSON has no tuples.
            is_extra = name in FIELDS and name not in cls.model_fields
            if not (is_extra and value == FIELDS[name].default):
                stored[name] = value
        return stored

    def __getattr__(self, name: str) -> Any:
        if has_role(name, Role.IN_RECIPE):
            return (self.model_extra or {}).get(name, FIELDS[name].default)
        return super().__getattr__(name)  # type: ignore[misc]

    def __str__(self) -> str:
        return f"x{self.scale}, {self.steps:,} steps of {self.batch_size} patches of {self.patch_size} px"


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    model: str
    options: dict[str, Any]
    variant: str
    loss: str
    keywords: dict[str, dict[str, Any]] = {}  # Of variants, losses and the augmentation, by names like "loss mine".
    definitions: dict[str, str]  # Hashes of the user's own code, by such names, and of a sum's weights, as "terms".
    budget: Budget

    @property
    def prefix(self) -> str:
        return f"{slug(self.model)}-{slug(self.loss)}"

    @property
    def folder_name(self) -> str:
        return f"{self.prefix}-{digest(self.model_dump(exclude_defaults=True), 10)}"

    @property
    def label(self) -> str:
        if self.variant == NO_VARIANT:
            return f"{self.model} {self.loss}"
        return f"{self.model} {self.loss} {self.variant}"

    @property
    def own_code(self) -> list[str]:
        return [name for name in self.definitions if name != "terms"]

    @property
    def has_own_network(self) -> bool:
        return any(name.startswith(("model ", "variant ")) for name in self.definitions)

    @property
    def has_our_network(self) -> bool:
        """Ours take a picture of any size, so they can be tried on a small one."""
        return self.model != COMMUNITY and not self.has_own_network

    def _keywords_by_spelling(self) -> Iterator[tuple[list[str], Any]]:
        for entry, values in {f"model {self.model}": self.options, **self.keywords}.items():
            for keyword, value in values.items():
                yield spellings(entry.partition(" ")[0], keyword), value

    @property
    def choices(self) -> dict[str, Any]:
        """The model's options, other keywords and the budget, by the names of their settings."""
        choices = {names[0]: value for names, value in self._keywords_by_spelling()}
        choices |= {name: getattr(self.budget, name) for name in names_with(Role.IN_RECIPE)}
        return choices | {"start_weights": self.budget.start_weights}

    def value_of(self, setting: str) -> Any:
        """None if this recipe has no such setting."""
        for names, value in self._keywords_by_spelling():
            if setting in names:
                return value
        return self.choices.get(setting)

    def with_budget(self, **changes: Any) -> "Recipe":
        return self.model_copy(update={"budget": self.budget.model_copy(update=changes)})

    def build(
        self, trained: Trained | None = None, after_stage: Callable[[nn.Module], None] = lambda _: None
    ) -> nn.Module:
        """The network, drawn from the generators as they stand, with those of the trained weights that fit it."""
        if self.model == COMMUNITY:
            return community.from_state_dict(trained.weights if trained else {})
        architecture = Architecture(self.model, self.options, self.variant, self.keywords, self.budget.start)
        return built_as(architecture, self.budget.scale, trained, after_stage)

    def network_at_start(self, seed: int, trained: Trained | None = None) -> nn.Module:
        budget = self.budget
        if budget.training_version == WEIGHTS_DRAWN_IN_TURN or self.model == COMMUNITY:
            with seeded(seed):
                return self.build(trained)
        network = built_by_name(lambda after_stage: self.build(trained, after_stage), seed)
        if budget.start == "interpolating" and not (trained or hasattr(network, "start_as_interpolator")):
            with seeded():
                names = layers_to_silence(self.build(), budget.patch_size // budget.scale, budget.scale)
            for name in names:
                silence(network.get_submodule(name))
        return network

    def build_loss(self) -> WeightedSum:
        keywords = {name: self._keywords_of("loss", name) for name in loss_terms(self.loss)}
        return WeightedSum(self.loss, self.budget.patch_size, keywords)

    def build_augmentation(self) -> Augmentation | None:
        name = self.budget.augmentation
        if name == NO_AUGMENTATION:
            return None
        return Augmentation(name, self._keywords_of("augmentation", name), self.budget.patch_size)

    def _keywords_of(self, kind: str, name: str) -> dict[str, Any]:
        return _restored(kind, name, self.keywords.get(f"{kind} {name}", {}))


def built_as(
    architecture: Architecture,
    scale: int,
    trained: Trained | None = None,
    after_stage: Callable[[nn.Module], None] = lambda _: None,
) -> nn.Module:
    options = _restored("model", architecture.model, architecture.options)
    variants = {
        name: _restored("variant", name, architecture.keywords.get(f"variant {name}", {}))
        for name in variant_names(architecture.variant)
    }
    return assemble(architecture.model, scale, options, variants, architecture.start, trained, after_stage)


def stored_keywords(kind: str, name: str, size: str, overrides: dict[str, Any]) -> dict[str, Any]:
    """In JSON. A value such as a tuple is kept as its text, and one such as a class as the size that has it."""
    defaults = defaults_of(kind, name)
    stored: dict[str, Any] = {}
    for keyword, value in (defaults_of(kind, name, size) | overrides).items():
        if value is REQUIRED:
            spelling = spellings(kind, keyword)[0]
            advice = f"Set it, as in -p {spelling} VALUE."
            if kind == "loss":
                advice += f" Training itself gives a loss these arguments: {', '.join(OFFERED)} and scale."
            raise SettingsError(f"The {kind} {name} has no default for {keyword}. {advice}")
        if value is defaults[keyword] and not isinstance(value, int | float | str):
            continue  # The code's own fingerprint covers it.
        try:
            stored[keyword] = stored_value(keyword, value)
        except SettingsError:
            if keyword in overrides:
                raise
            stored[keyword] = {"size": size}
    return stored


def stored_value(keyword: str, value: Any) -> Any:
    if isinstance(value, int | float | str):
        return value
    try:
        return {"literal": repr(ast.literal_eval(repr(value)))}
    except (ValueError, SyntaxError):
        raise SettingsError(f"{keyword} must be a number, a text, or a list of those, to be stored.") from None


def _restored(kind: str, name: str, stored: dict[str, Any]) -> dict[str, Any]:
    keywords = {}
    for keyword, value in stored.items():
        if not isinstance(value, dict):
            keywords[keyword] = value
        elif "literal" in value:
            keywords[keyword] = ast.literal_eval(value["literal"])
        else:
            keywords[keyword] = defaults_of(kind, name, value["size"])[keyword]
    return keywords
