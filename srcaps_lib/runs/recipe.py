"""Everything that decides a run's weights, apart from its seed. Its hash names the run."""

import ast
import inspect
import textwrap
from contextlib import suppress
from typing import Any

import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from srcaps_lib.base.errors import SettingsError
from srcaps_lib.base.files import digest, slug
from srcaps_lib.config import Settings
from srcaps_lib.data.cache import ImageSet
from srcaps_lib.losses import LOSSES, build_loss, loss_terms
from srcaps_lib.models import MODELS, NO_VARIANT, VARIANTS, build_model, community, model_options, variant_names

# Raise this when a change to the loop or the data would train one recipe to other weights. A test notices.
TRAINING_VERSION = 1
DEFAULT_MODEL = "srcaps"
COMMUNITY = "spandrel"  # In place of a model's name: the weights say what the network is.
Weights = dict[str, Tensor]


class Budget(BaseModel):
    """How much a run trains, and how. A field at its default is left out of the run's name."""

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
    loss_learning_rate: float | None  # None if the loss has no parameters.
    schedule: str
    precision: str
    train_fingerprint: str
    training_version: int
    ema: float | None = None
    gradient_clip: float | None = None
    degradation: str = "none"
    start_weights: str | None = None  # A hash of the weights that are fine-tuned.

    def __str__(self) -> str:
        return f"x{self.scale}, {self.steps:,} steps of {self.batch_size} patches of {self.patch_size} px"


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    model: str
    options: dict[str, Any]
    variant: str
    loss: str
    definitions: dict[str, str]  # Hashes of the source text of the user's own model, variants and losses.
    budget: Budget

    @property
    def prefix(self) -> str:
        return f"{slug(self.model)}-{slug(self.loss)}"

    @property
    def folder_name(self) -> str:
        return f"{self.prefix}-{digest(self.model_dump(exclude_defaults=True), 10)}"

    @property
    def label(self) -> str:
        return " ".join([self.model, self.loss, *[self.variant] * (self.variant != NO_VARIANT)])

    @property
    def choices(self) -> dict[str, Any]:
        """The model's options and the budget, by the names of their settings."""
        return self.options | self.budget.model_dump(exclude={"train_fingerprint", "training_version"})

    def build(self, weights: Weights | None = None) -> nn.Module:
        """The network, with those of `weights` that fit it."""
        if self.model == COMMUNITY:
            return community.from_state_dict(weights or {})
        options = {name: self._restored(name, value) for name, value in self.options.items()}
        model = build_model(self.model, self.budget.scale, self.variant, self.budget.start, **options)
        # The extra tails of `multi_scale` start as copies of the main one.
        copies = {
            f"extra_tails.{index}.{name.removeprefix('tail.')}": value
            for index in range(len(getattr(model, "extra_tails", ())))
            for name, value in (weights or {}).items()
        }
        ours, offered = model.state_dict(), copies | (weights or {})
        fitting = {name: value for name, value in offered.items() if name in ours and ours[name].shape == value.shape}
        model.load_state_dict(fitting, strict=False)
        return model

    def _restored(self, name: str, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return ast.literal_eval(value["literal"]) if "literal" in value else model_options(self.model, **value)[name]

    def with_budget(self, **changes: Any) -> "Recipe":
        return self.model_copy(update={"budget": self.budget.model_copy(update=changes)})


def source_digest(entry: Any) -> str | None:
    """A hash of an entry's own text, less its comments. None for this library's, which a release may reword."""
    definition = getattr(entry, "func", entry)
    definition = definition if inspect.isclass(definition) or inspect.isroutine(definition) else type(definition)
    if str(definition.__module__).startswith("srcaps_lib."):
        return None
    # Python finds the text of a notebook cell's functions, but not of its classes.
    members = vars(definition).values() if inspect.isclass(definition) else [definition]
    texts = []
    for function in filter(inspect.isfunction, members):
        with suppress(OSError, SyntaxError):  # No text was kept, or it is a lambda in the middle of a statement.
            texts.append(ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    return digest(texts)


def definitions_of(model: str, variant: str, loss: str) -> dict[str, str]:
    entries = {f"model {model}": MODELS[model]} if model != COMMUNITY else {}
    entries |= {f"variant {name}": VARIANTS[name] for name in variant_names(variant)}  # type: ignore[misc]
    entries |= {f"loss {name}": LOSSES[name] for name in loss_terms(loss)}  # type: ignore[misc]
    found = {name: text for name, entry in entries.items() if (text := source_digest(entry))}
    return found | ({} if loss_terms(loss) == {loss: 1} else {"terms": digest(loss_terms(loss))})


def stored_options(model: str, size: str, overrides: dict[str, Any]) -> dict[str, Any]:
    """In JSON. A value such as a tuple is kept as its text, and one such as a class as the size that has it."""
    defaults, stored = model_options(model, size=""), dict[str, Any]()
    for name, value in model_options(model, size, **overrides).items():
        if isinstance(value, int | float | str):
            stored[name] = value
        elif value is not defaults[name]:
            try:
                stored[name] = {"literal": repr(ast.literal_eval(repr(value)))}
            except (ValueError, SyntaxError):
                if name in overrides:
                    raise SettingsError(f"{name} must be a number, a text, or a list of those, to be stored.") from None
                stored[name] = {"size": size}
    return stored


def make_recipe(settings: Settings, train: ImageSet) -> Recipe:
    """Of the first model, loss and variant that `settings` name."""
    model, variant = (*settings.model, DEFAULT_MODEL)[0], (*settings.variant, NO_VARIANT)[0]
    loss = (*settings.loss, settings.control_loss)[0]
    with torch.random.fork_rng(devices=[]):
        learns = any(True for _ in build_loss(loss, settings.patch_size).parameters())
    shared = {name: getattr(settings, name) for name in Budget.model_fields.keys() & Settings.model_fields.keys()}
    shared |= {
        "optimizer_options": settings.optimizer_arguments,
        "learning_rate": settings.rate,
        "loss_learning_rate": (settings.loss_learning_rate or settings.rate) if learns else None,
    }
    return Recipe(
        model=model,
        options=stored_options(model, settings.size, settings.model_overrides),
        variant=variant,
        loss=loss,
        definitions=definitions_of(model, variant, loss),
        budget=Budget(**shared, train_fingerprint=train.fingerprint, training_version=TRAINING_VERSION),
    )
