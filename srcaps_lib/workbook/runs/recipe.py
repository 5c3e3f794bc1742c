"""Everything that decides a run's weights, apart from its seed. Its hash names the run."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from srcaps_lib.augmentations import NO_AUGMENTATION
from srcaps_lib.entries import keywords_of
from srcaps_lib.models.building import NO_VARIANT
from srcaps_lib.optimizers import SCHEDULES
from srcaps_lib.workbook.networks.building import restored
from srcaps_lib.workbook.networks.community import COMMUNITY
from srcaps_lib.workbook.networks.description import Architecture
from srcaps_lib.workbook.own_code.registries import Entry
from srcaps_lib.workbook.settings import Role, has_role, names_with
from srcaps_lib.workbook.settings.keywords import spellings
from srcaps_lib.workbook.settings.settings import FIELDS
from srcaps_lib.workbook.storage import digest, slug

SMOKE_TEST_STEPS = 20  # A run of fewer only shows that everything works.
PACE = "steps", "learning_rate", "loss_learning_rate"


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

    @property
    def is_smoke_test(self) -> bool:
        return self.steps < SMOKE_TEST_STEPS

    def __str__(self) -> str:
        return f"x{self.scale}, {self.steps:,} steps of {self.batch_size} patches of {self.patch_size} px"


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    model: str
    options: dict[str, Any]
    variant: str
    loss: str  # As it was typed.
    terms: dict[str, float]  # The weight of each of its entries.
    keywords: dict[str, dict[str, dict[str, Any]]] = {}  # Of each entry but the model, by its kind and its name.
    budget: Budget
    code: dict[str, str] = {}  # A hash of all that each part reaches, by names like "loss mine".

    def key(self, *ignored: str) -> str:
        """The same for recipes that differ only in these fields, of their own or of their budgets."""
        return digest(self.model_dump(exclude=dict.fromkeys(ignored, True) | {"budget": set(ignored)}), 10)  # type: ignore[arg-type]

    @property
    def prefix(self) -> str:
        return f"{slug(self.model)}-{slug(self.loss)}"

    @property
    def folder_name(self) -> str:
        return f"{self.prefix}-{self.key()}"

    @property
    def network_label(self) -> str:
        return self.model if self.variant == NO_VARIANT else f"{self.model} {self.variant}"

    @property
    def label(self) -> str:
        if self.variant == NO_VARIANT:
            return f"{self.model} {self.loss}"
        return f"{self.model} {self.loss} {self.variant}"

    @property
    def architecture(self) -> Architecture:
        return Architecture(self.model, self.options, self.variant, self.keywords.get("variant", {}), self.budget.start)

    @property
    def network_entries(self) -> list[Entry]:
        model = [] if self.model == COMMUNITY else [("model", self.model)]
        return model + [("variant", name) for name in self.variant.split("+") if name != NO_VARIANT]

    @property
    def entries(self) -> list[Entry]:
        entries = [*self.network_entries, *(("loss", name) for name in self.terms), ("schedule", self.budget.schedule)]
        if self.budget.augmentation != NO_AUGMENTATION:
            entries.append(("augmentation", self.budget.augmentation))
        return entries

    @property
    def network_key(self) -> str:
        """The same for recipes whose networks have the same layers and code."""
        code = [self.code.get(f"{kind} {name}") for kind, name in self.network_entries]
        published = self.budget.start_weights if self.model == COMMUNITY else None
        shape = self.model, self.options, self.variant, self.keywords.get("variant"), self.budget.scale
        return digest([shape, code, published])

    @property
    def schedule(self) -> Callable[[int, int], float]:
        entry, keywords = SCHEDULES[self.budget.schedule], self.keywords_of("schedule", self.budget.schedule)
        if "learning_rate" in keywords_of(entry):
            keywords["learning_rate"] = self.budget.learning_rate
        return partial(entry, **keywords)

    def keywords_of(self, kind: str, name: str) -> dict[str, Any]:
        return restored(self.keywords.get(kind, {}).get(name, {}))

    def _keywords_by_spelling(self) -> Iterator[tuple[list[str], Any]]:
        for kind, by_name in {"model": {self.model: self.options}, **self.keywords}.items():
            for values in by_name.values():
                for keyword, value in values.items():
                    yield spellings(kind, keyword), value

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
