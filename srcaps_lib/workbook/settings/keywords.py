"""The keywords of registered code are settings too. `weight` in a loss is set as `weight`, or as `loss_weight`."""

import ast
from typing import Any

from srcaps_lib.augmentations import NO_AUGMENTATION
from srcaps_lib.entries import OFFERED, REQUIRED, batch_keywords, keywords_of
from srcaps_lib.errors import CodeError, SettingsError
from srcaps_lib.losses.building import loss_terms
from srcaps_lib.models import MODELS
from srcaps_lib.models.building import model_options, variant_names
from srcaps_lib.workbook.data.names import some
from srcaps_lib.workbook.own_code.registries import REGISTRIES, Entry
from srcaps_lib.workbook.settings.roles import PAPER_MODELS, Role
from srcaps_lib.workbook.settings.settings import FIELDS, Settings, has_role

_KINDS_WITH_KEYWORDS = "model", "variant", "loss", "augmentation", "schedule"


def entries_in(model: str, variant: str, loss: str, augmentation: str, schedule: str) -> list[Entry]:
    entries = [("model", model)] if model in MODELS else []  # A network that spandrel opens has no entry.
    entries += [("variant", name) for name in variant_names(variant)]
    entries += [("loss", name) for name in loss_terms(loss)]
    if augmentation != NO_AUGMENTATION:
        entries.append(("augmentation", augmentation))
    return [*entries, ("schedule", schedule)]


def defaults_of(kind: str, name: str, size: str = "") -> dict[str, Any]:
    entry = REGISTRIES[kind][name]
    if kind == "model":
        return model_options(name, size)
    if kind == "loss" and isinstance(entry, str):
        return {}  # A named sum. Its terms have the keywords.
    if not callable(entry):
        raise CodeError(
            f"The {kind} {name} must be registered as a function or a class, not as {type(entry).__name__}."
        )
    if kind == "schedule":
        return {name: default for name, default in keywords_of(entry, after=2).items() if name != "learning_rate"}
    return keywords_of(entry, after=1) if kind == "variant" else batch_keywords(entry)


def spellings(kind: str, keyword: str) -> list[str]:
    """The names that set a keyword, the shortest first. A declared setting such as `margin` keeps its meaning."""
    is_free = keyword not in FIELDS or (kind == "model" and has_role(keyword, Role.MODEL_OPTION))
    return [keyword, f"{kind}_{keyword}"] if is_free else [f"{kind}_{keyword}"]


def keywords_in(entries: list[Entry]) -> dict[str, Any]:
    """Their defaults, under every spelling."""
    found: dict[str, Any] = {}
    for kind, name in entries:
        for keyword, default in defaults_of(kind, name).items():
            found |= dict.fromkeys(spellings(kind, keyword), default)
    return found


def all_keywords() -> dict[str, Any]:
    return keywords_in([(kind, name) for kind in _KINDS_WITH_KEYWORDS for name in REGISTRIES[kind]])


def added_models() -> list[Entry]:
    """Beyond the paper's six, whose published checkpoints have other names for their layers."""
    return [("model", name) for name in MODELS if name not in PAPER_MODELS]


def keywords_taken(settings: Settings) -> set[str]:
    """The spellings that mean something to this arm."""
    entries = entries_in(settings.model, settings.variant, settings.loss, settings.augmentation, settings.schedule)
    if settings.fine_tunes and "model" not in settings.given:  # The weights will say which model it is.
        entries += [("model", name) for name in MODELS]
    return set(keywords_in(entries))


def set_for(kind: str, name: str, given: dict[str, Any]) -> dict[str, Any]:
    """Those of one entry's keywords that `given` sets."""
    values = {}
    for keyword in defaults_of(kind, name):
        used = [spelling for spelling in spellings(kind, keyword) if spelling in given]
        if len(used) > 1:
            raise SettingsError(f"{used[0]} and {used[1]} both set a keyword of {name}. Use one spelling.")
        if used:
            values[keyword] = given[used[0]]
    return values


def check_each_has_one_taker(given: dict[str, Any], entries: list[Entry]) -> None:
    for spelling in given:
        kinds = sorted({kind for kind, name in entries if spelling in keywords_in([(kind, name)])})
        if not kinds:
            raise _without_taker(spelling, entries)
        if len(kinds) > 1:
            raise SettingsError(
                f"The {kinds[0]} and the {kinds[1]} both have a keyword {spelling}. "
                f"Say which is meant: {kinds[0]}_{spelling} or {kinds[1]}_{spelling}."
            )


def _without_taker(spelling: str, entries: list[Entry]) -> SettingsError:
    every = [(kind, name) for kind in _KINDS_WITH_KEYWORDS for name in REGISTRIES[kind]]
    owners = [f"the {kind} {name}" for kind, name in every if spelling in keywords_in([(kind, name)])]
    used = ", ".join(f"the {kind} {name}" for kind, name in entries)
    return SettingsError(
        f"{spelling} is a keyword of {some(owners, 3)}, but this arm has {used}. "
        "Choose one that has it, or leave it unset."
    )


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
