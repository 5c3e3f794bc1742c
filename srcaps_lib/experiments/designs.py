"""From settings to conditions and arms. Training one run, an ablation and the baselines are all lists of arms."""

import json
from dataclasses import dataclass
from itertools import product
from typing import Any

from srcaps_lib.base import workbook
from srcaps_lib.base.errors import SettingsError, choose
from srcaps_lib.config import NAMES, Settings, incomparable, own_option_defaults, values
from srcaps_lib.config.parts import CHOICES, LISTABLE, PATHS, SCORED
from srcaps_lib.models import NO_VARIANT, model_options
from srcaps_lib.runs.recipe import DEFAULT_MODEL

BICUBIC, CONTROL = "bicubic", "control"
HEADLINE_LOSS = "sobel_l1"
PAPER_MODELS = (DEFAULT_MODEL, "edsr", "rdn", "rcan", "wdsr", "srcnn")
PAPER_LOSSES = ("l1", "adaptive")
Arm = tuple[str, dict[str, Any], str | None]  # A name, the settings that it changes, and its control's name.


@dataclass(frozen=True)
class Study:
    """Arms times seeds, under one condition."""

    settings: Settings
    arms: dict[str, Settings]  # The first is the one whose budget a verdict names.
    controls: dict[str, str]
    seeds: tuple[int, ...]
    condition: str = ""


def setting_label(name: str, value: Any) -> str:
    """Like "steps=300". A path is named by its end alone, since reports get shared."""
    if isinstance(value, tuple) and name in (*CHOICES, *SCORED):
        return f"{name}=" + "+".join(setting_label(name, item).partition("=")[2] for item in value)
    if name in PATHS:
        parts = workbook.parts_below_home(workbook.as_named(value))
        value = "/".join(parts[-2:] if parts[-1].startswith("seed-") else parts[-1:])
    text = json.dumps(value) if isinstance(value, dict) else f"{value:.10g}" if isinstance(value, float) else value
    return f"{name}={'none' if value is None else text}"


def value_of(settings: Settings, name: str) -> Any:
    """Also of "optimizer_options.momentum", and of a model's own option."""
    outer, _, inner = name.partition(".")
    if inner:
        return settings.optimizer_arguments.get(inner, settings.optimizer_options.get(inner))
    return settings.own_options.get(name) if outer not in NAMES else getattr(settings, name)


def choose_setting(kind: str, name: str, *others: str) -> str:
    if name.startswith("optimizer_options."):
        return name
    return choose(kind, name, [*LISTABLE, *own_option_defaults(), *others])


def _one_run(settings: Settings) -> list[Arm]:
    for name in CHOICES[:3]:
        if len(given := getattr(settings, name)) > 1:
            raise SettingsError(f"Training takes one {name}, not {', '.join(given)}. The ablation notebook takes many.")
    model = settings.model or [setting_label("start", settings.start) if settings.fine_tunes else DEFAULT_MODEL]
    words = *model, *(settings.loss or [settings.control_loss]), *settings.variant
    return [(" ".join(word for word in words if word != NO_VARIANT), {}, BICUBIC)]


def _ideas(settings: Settings) -> list[Arm]:
    """A control, and one arm for each loss, each variant and each model after the first."""
    control = settings.arms.get(CONTROL) or {}
    ideas = [("loss", loss) for loss in settings.loss if loss != settings.control_loss]
    ideas += [("variant", variant) for variant in settings.variant if variant != NO_VARIANT]
    ideas += [("model", model) for model in settings.model[1:]]
    if not (ideas or settings.lists or settings.arms.keys() - {CONTROL}):
        ideas = [("loss", (*settings.loss, HEADLINE_LOSS)[0])]
    return [(CONTROL, control, None), *((value, control | {name: value}, CONTROL) for name, value in ideas)]


def _models(settings: Settings) -> list[Arm]:
    """Each model with each loss. The first model is the control of the others, loss by loss."""
    models, losses = settings.model or PAPER_MODELS, settings.loss or PAPER_LOSSES

    def control(model: str, loss: str) -> str | None:
        return f"{models[0]} {loss}" if model != models[0] else f"{model} {losses[0]}" if loss != losses[0] else None

    return [(f"{m} {loss}", {"model": m, "loss": loss}, control(m, loss)) for m, loss in product(models, losses)]


def _all_arms(notebook: str, settings: Settings) -> list[Arm]:
    arms = {"ablation": _ideas, "baselines": _models}.get(notebook, _one_run)(settings)
    first, its_changes, _ = arms[0]
    for name, listed in settings.lists.items():
        if name in its_changes:
            raise SettingsError(f"The control's {name} is set both in arms and by a list. Use one of them.")
        arms += [(setting_label(name, value), its_changes | {name: value}, first) for value in listed[1:]]
    arms += [
        (name, changes or {}, first) for name, changes in settings.arms.items() if name != first or first != CONTROL
    ]
    names = [BICUBIC, *(name for name, *_ in arms)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise SettingsError(f"Two arms would be named {repeated[0]!r}. Give one another name, or leave it out.")
    return arms


def _arm_settings(settings: Settings, arm: str, changes: dict[str, Any]) -> Settings:
    for name in changes.keys() & SCORED:
        raise incomparable(name, [*values.items(value_of(settings, name)), changes[name]])
    changes = {choose_setting(f"setting of the arm {arm!r}:", name, *CHOICES): value for name, value in changes.items()}
    found = settings.changed(**changes)
    if found.lists or any(len(getattr(found, name)) > 1 for name in CHOICES[:3]):
        raise SettingsError(f"The arm {arm!r} must give one value for each setting that it changes.")
    return found


def design(notebook: str, settings: Settings, condition: str = "") -> Study:
    arms = _all_arms(notebook, settings)
    shared = {name: listed[0] for name, listed in settings.lists.items()} | {"model": settings.model[:1]}
    base = settings.changed(**shared, **({"loss": (), "variant": ()} if notebook in ("ablation", "baselines") else {}))
    found = {name: _arm_settings(base, name, changes) for name, changes, _ in arms}
    if len(tested := {arm.test_degradation or arm.degradation for arm in found.values()}) > 1:
        advice = "To score them all on the same inputs, set test_degradation."
        raise SettingsError(f"{incomparable('degradation', sorted(tested))}\n{advice}")
    # A shared option goes to the models that have it, and is refused only if none has.
    known = {name: model_options((*arm.model, DEFAULT_MODEL)[0]).keys() for name, arm in found.items()}
    for name, changes, _ in arms:
        elsewhere = set[str]().union(*known.values()) - known[name] - changes.keys()
        own = {key: value for key, value in found[name].own_options.items() if key not in elsewhere}
        found[name] = found[name].model_copy(update=dict.fromkeys(elsewhere.intersection(NAMES)) | {"own_options": own})
    seeds = (settings.seed,) if notebook == "train" else tuple(range(settings.seeds))
    return Study(settings, found, {name: control for name, _, control in arms if control}, seeds, condition)


def studies_of(notebook: str, settings: Settings) -> list[Study]:
    """One for each value of `across`, or just one."""
    if settings.across is None:
        return [design(notebook, settings)]
    name, _, typed = settings.across.partition("=")
    if len(listed := values.items(typed)) < 2:
        raise SettingsError(
            f"across needs a setting and two or more values, like steps=300,1200, not {settings.across!r}."
        )
    if name.strip() == "loss":
        raise SettingsError("loss makes arms. To repeat a comparison under several, use across control_loss=l1,l2.")
    name = choose_setting("setting for across:", name.strip(), *SCORED, "model", "train_data", "control_loss")
    compared = name in settings.lists or any(name in (changes or {}) for changes in settings.arms.values())
    if compared or (name == "model" and (len(settings.model) > 1 or notebook == "baselines")):
        raise SettingsError(f"{name} cannot both make arms and be repeated across.")
    conditions = [settings.changed(**{name: values.parsed(value) if "." in name else value}) for value in listed]
    studies = [design(notebook, each, setting_label(name, value_of(each, name))) for each in conditions]
    if len({study.condition for study in studies}) < len(studies):
        raise SettingsError(f"Two values in across {settings.across!r} would read alike.")
    if any(study.arms.keys() != studies[0].arms.keys() for study in studies):
        raise SettingsError(f"The values of {name} in across would give different arms.")
    return studies
