"""Everything that decides a run's weights, apart from its seed. Its hash names the run."""

from typing import Any

from pydantic import BaseModel, ConfigDict
from torch import nn

from srcaps_lib.base.files import digest, slug
from srcaps_lib.config import Settings
from srcaps_lib.data.cache import ImageSet
from srcaps_lib.losses import LOSSES, loss_terms
from srcaps_lib.models import MODELS, NO_VARIANT, build_model, model_options
from srcaps_lib.runs.definitions import fingerprint

# Raise this when the same recipe would train to other weights. tests/test_training.py notices.
TRAINING_VERSION = 1


class Budget(BaseModel):
    """What runs must share to be compared."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    scale: int
    start: str
    steps: int
    batch_size: int
    patch_size: int
    optimizer: str
    optimizer_options: dict[str, Any]
    beta2: float
    learning_rate: float
    loss_learning_rate: float
    schedule: str
    precision: str
    train_fingerprint: str
    training_version: int

    def __str__(self) -> str:
        return f"x{self.scale}, {self.steps:,} steps of {self.batch_size} patches of {self.patch_size} px"


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    model: str
    options: dict[str, Any]
    variant: str
    loss: str
    definitions: dict[str, str]  # Fingerprints of the user's own model and losses.
    budget: Budget

    @property
    def folder_name(self) -> str:
        return f"{slug(self.model)}-{slug(self.loss)}-{digest(self.model_dump(), 10)}"

    @property
    def label(self) -> str:
        return " ".join([self.model, self.loss, *[self.variant] * (self.variant != NO_VARIANT)])

    def build(self) -> nn.Module:
        return build_model(self.model, self.budget.scale, self.variant, self.budget.start, **self.options)

    def with_precision(self, precision: str) -> "Recipe":
        return self.model_copy(update={"budget": self.budget.model_copy(update={"precision": precision})})


def make_recipe(settings: Settings, train: ImageSet, model: str, loss: str, variant: str = NO_VARIANT) -> Recipe:
    shared = {name: getattr(settings, name) for name in Budget.model_fields.keys() & Settings.model_fields.keys()}
    entries = {f"model {model}": MODELS[model]} | {f"loss {name}": LOSSES[name] for name in loss_terms(loss)}
    definitions = {name: code for name, entry in entries.items() if (code := fingerprint(entry))}
    if loss_terms(loss) != {loss: 1}:  # A named sum can be edited too.
        definitions["terms"] = digest(loss_terms(loss))
    # An option goes to the models that have it, and is refused only if none has.
    elsewhere = {name for other in settings.model for name in model_options(other)} - model_options(model).keys()
    overrides = {name: value for name, value in settings.model_overrides.items() if name not in elsewhere}
    options = model_options(model, settings.size, **overrides)
    return Recipe(
        model=model,
        # Other defaults, such as an activation's class, cannot be stored; the fingerprint covers them.
        options={name: value for name, value in options.items() if isinstance(value, int | float | str)},
        variant=variant,
        loss=loss,
        definitions=definitions,
        budget=Budget(**shared, train_fingerprint=train.fingerprint, training_version=TRAINING_VERSION),
    )
