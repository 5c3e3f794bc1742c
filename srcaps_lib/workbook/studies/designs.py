"""From a request to conditions and arms. Training one run, an ablation and the baselines are all lists of arms."""

import json
import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import product
from pathlib import PurePath
from typing import Any

from srcaps_lib.errors import SettingsError, choose, unknown
from srcaps_lib.models.building import NO_VARIANT, SIZES
from srcaps_lib.workbook import paths
from srcaps_lib.workbook.settings import Request, Role, Settings, has_role, names_with
from srcaps_lib.workbook.settings.keywords import all_keywords, keywords_taken
from srcaps_lib.workbook.settings.kinds import CONTROL
from srcaps_lib.workbook.settings.lists import can_be_listed, listed_values
from srcaps_lib.workbook.settings.presets import from_preset
from srcaps_lib.workbook.settings.reading import check_commas, items, parsed
from srcaps_lib.workbook.settings.reference import HEADLINE_LOSS, PAPER_LOSSES
from srcaps_lib.workbook.settings.request import incomparable
from srcaps_lib.workbook.settings.roles import PAPER_MODELS
from srcaps_lib.workbook.settings.settings import FIELDS, optimizer_option, with_changes

BICUBIC, LINEAR_FILTER = "bicubic", "linear filter"


@dataclass(frozen=True)
class Condition:
    """One value of `across`. Without that setting it is empty."""

    setting: str = ""
    value: str = ""
    position: float = 0  # Among the others, from the least to the most.

    def __bool__(self) -> bool:
        return bool(self.setting)

    def __str__(self) -> str:
        return f"{self.setting}={self.value}" if self else ""


@dataclass(frozen=True)
class Study:
    """Arms times seeds, under one condition."""

    request: Request
    arms: dict[str, Settings]  # The first is the one whose budget a verdict names.
    controls: dict[str, str]  # What each arm is compared with.
    seeds: tuple[int, ...]
    condition: Condition = Condition()

    @property
    def settings(self) -> Settings:
        """For those that all arms share."""
        return self.request.settings

    def label(self, *parts: str) -> str:
        """As progress shows an arm or a run."""
        return ", ".join(filter(None, (str(self.condition), *parts)))

    def changed(self, changes: dict[str, dict[str, Any]]) -> "Study":
        """`changes` are by arm."""
        return replace(self, arms=self.arms | {arm: self.arms[arm].changed(**own) for arm, own in changes.items()})


@dataclass(frozen=True)
class _Arm:
    name: str
    changes: dict[str, Any]  # To the shared settings.
    control: str | None


def conditions_of(notebook: str, request: Request) -> dict[Condition, Request]:
    """One for each value of `across`, or just one."""
    across = request.design.across
    if across is None:
        return {Condition(): request}
    typed_name, _, typed_values = across.partition("=")
    name = _setting_for_across(typed_name.strip(), notebook, request)
    values = _values_for_across(name, typed_values)
    if len(values) < 2:
        raise SettingsError(f"across needs a setting and two or more values, like steps=300,1200, not {across!r}.")

    conditions = {}
    for place, value in enumerate(values):
        changed = request.changed(**{name: value})
        used = changed.design.control_loss if name == "control_loss" else changed.settings.value_of(name)
        conditions[Condition(name, value_in_short(name, used), _position(name, used, place))] = changed
    if len({condition.value for condition in conditions}) < len(values):
        raise SettingsError(f"Two values in across {across!r} would read alike.")
    return conditions


def _with_the_papers_fifth_set(request: Request) -> Request:
    """Its table also has the set that it validated on. Not under `tune`, which chooses settings on those pictures."""
    settings, paper = request.settings, from_preset("paper", "test_data", "validation_data")
    is_as_in_the_paper = (settings.test_data, settings.validation_data) == (paper.test_data, paper.validation_data)
    if is_as_in_the_paper and not settings.tune:
        return request.changed(test_data=[*paper.test_data, *paper.validation_data])
    return request


def studies_of(notebook: str, request: Request) -> list[Study]:
    if notebook == "baselines":
        request = _with_the_papers_fifth_set(request)
    studies = [
        replace(design(notebook, changed), condition=condition)
        for condition, changed in conditions_of(notebook, request).items()
    ]
    if any(study.arms.keys() != studies[0].arms.keys() for study in studies):
        raise SettingsError(f"The values in across {request.design.across!r} would give different arms.")
    return studies


def _position(name: str, value: Any, place_in_list: int) -> float:
    if name == "size":
        return SIZES.index(value)
    if value is None:  # It is switched off.
        return -math.inf
    return value if isinstance(value, int | float) else place_in_list


def _setting_for_across(typed: str, notebook: str, request: Request) -> str:
    if notebook == "evaluate":
        return choose("setting for across:", typed, names_with(Role.SCORED))
    if typed == "loss":
        raise SettingsError("loss makes arms. To repeat a comparison under several, use across control_loss=l1,l2.")
    others = *names_with(Role.SCORED), "control_loss"
    name = choose_setting("setting for across:", typed, *others, leave_out=("loss", "variant", "exclude"))
    is_in_arms = any(name in changes for changes in request.design.arms.values() if changes)
    if name in request.lists or is_in_arms or (name == "model" and notebook == "baselines"):
        raise SettingsError(f"{name} cannot both make arms and be repeated across.")
    return name


def _values_for_across(name: str, typed: str) -> list[Any]:
    if optimizer_option(name):
        check_commas(name, typed, has_fractions=True)
        return [parsed(value) for value in items(typed)]
    return listed_values(name, typed) if name != "control_loss" and can_be_listed(name) else items(typed)


def design(notebook: str, request: Request) -> Study:
    if notebook != "ablation" and "control_loss" in request.design.model_fields_set and not request.values_of("loss"):
        request = request.changed(loss=request.design.control_loss)  # So that one preset serves every notebook.
    if notebook == "ablation":
        shared = request.settings.without("loss", "variant").changed(loss=request.design.control_loss)
        arms = _ideas(request, shared)
    elif notebook == "baselines":
        shared, arms = request.settings, _models(request)
    else:
        shared, arms = request.settings, [_only_arm(request.settings)]
    arms = _with_lists(arms, request, shared)
    first = arms[0]
    for name, changes in request.design.arms.items():
        if name == CONTROL and first.name != CONTROL:
            raise SettingsError(f"The control here is {first.name}. To change it and all others, set parameters.")
        if name != CONTROL:
            arms.append(
                _Arm(name, with_changes(first.changes, _checked_changes(name, changes or {}, shared)), first.name)
            )

    names = [BICUBIC, LINEAR_FILTER, *(arm.name for arm in arms)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise SettingsError(f"Two arms would be named {repeated[0]!r}. Give one another name, or leave it out.")
    settings = _without_others_keywords(arms, shared)
    if len(tested := {each.test_degradation or each.degradation for each in settings.values()}) > 1:
        advice = "To score them all on the same inputs, set test_degradation."
        raise SettingsError(f"{incomparable('degradation', sorted(tested))}\n{advice}")
    if notebook != "search":  # Its arms are known only later.
        check_labels(shared, names)
    controls = {arm.name: arm.control for arm in arms if arm.control}
    seeds = (shared.seed,) if notebook == "train" else tuple(range(shared.seeds))
    return Study(request, settings, controls, seeds)


def check_labels(settings: Settings, arms: Collection[str]) -> None:
    """They rename arms, and the settings that head a table's columns."""
    for name in settings.labels:
        if name not in (*arms, *FIELDS, *all_keywords()) and not name.endswith("(start)"):
            raise unknown("arm in labels:", name, arms)
    names = {arm: arm for arm in arms} | settings.labels
    if len(set(names.values())) < len(names):
        raise SettingsError("labels gives one name twice, so a table could not tell those apart.")


def _only_arm(settings: Settings) -> _Arm:
    is_named_by_start = settings.fine_tunes and "model" not in settings.given
    words = [setting_label("start", settings.start) if is_named_by_start else settings.model, settings.loss]
    if settings.variant != NO_VARIANT:
        words.append(settings.variant)
    return _Arm(" ".join(words), {}, BICUBIC)


def _ideas(request: Request, shared: Settings) -> list[_Arm]:
    """A control, and an arm for each loss, variant and model that the control does not have."""
    changes = _checked_changes(CONTROL, request.design.arms.get(CONTROL) or {}, shared)
    if "loss" in changes and "control_loss" in request.design.model_fields_set:
        raise SettingsError("The control's loss is set both in arms and by control_loss. Use one of them.")
    control = shared.changed(**changes)
    ideas = []
    for name in ("loss", "variant", "model"):
        values = request.values_of(name)
        if name == "model" and len(values) == 1 and name not in changes:
            continue  # One model is shared by all arms.
        ideas += [(name, value) for value in values if value != control.value_of(name)]
    has_other_arms = request.design.arms.keys() - {CONTROL} or any(
        not has_role(name, Role.IDEA) for name in request.lists
    )
    if not (ideas or has_other_arms):
        ideas = [("loss", request.settings.given.get("loss", HEADLINE_LOSS))]
    return [_Arm(CONTROL, changes, None), *(_Arm(value, changes | {name: value}, CONTROL) for name, value in ideas)]


def _models(request: Request) -> list[_Arm]:
    """Each model with each loss. The first model is the control of the others, loss by loss."""
    models, losses = request.values_of("model") or PAPER_MODELS, request.values_of("loss") or PAPER_LOSSES
    arms = []
    for model, loss in product(models, losses):
        control = None
        if model != models[0]:
            control = f"{models[0]} {loss}"
        elif loss != losses[0]:
            control = f"{model} {losses[0]}"
        arms.append(_Arm(f"{model} {loss}", {"model": model, "loss": loss}, control))
    return arms


def _with_lists(arms: list[_Arm], request: Request, shared: Settings) -> list[_Arm]:
    """A list's first value is shared, and each further one is an arm.

    That arm changes the control. For a keyword that the control lacks, it changes each arm that has it.
    """
    first, added = arms[0], []
    first_values: dict[str, list[str]] = {arm.name: [] for arm in arms}  # So that "mine" becomes "mine weight=0.1".
    for name, values in request.lists.items():
        if has_role(name, Role.IDEA):
            continue
        if name in first.changes:
            raise SettingsError(f"The control's {name} is set both in arms and by a list. Use one of them.")
        takers = [arm for arm in arms if name in keywords_taken(shared.changed(**arm.changes))]
        if not takers or first in takers:
            added += [
                _Arm(setting_label(name, value), with_changes(first.changes, {name: value}), first.name)
                for value in values[1:]
            ]
            continue
        for arm in takers:
            first_values[arm.name].append(setting_label(name, values[0]))
            for value in values[1:]:
                added.append(_Arm(f"{arm.name} {setting_label(name, value)}", arm.changes | {name: value}, arm.control))
    names = {name: " ".join([name, *labels]) for name, labels in first_values.items()}
    renamed = [replace(arm, name=names[arm.name]) for arm in arms]
    return [replace(arm, control=names.get(arm.control or "", arm.control)) for arm in renamed + added]


def _checked_changes(arm: str, changes: dict[str, Any], shared: Settings) -> dict[str, Any]:
    checked = {}
    for typed, value in changes.items():
        if has_role(typed, Role.SCORED):
            raise incomparable(typed, [*items(shared.value_of(typed)), value])
        name = choose_setting(f"setting of the arm {arm!r}:", typed)
        may_be_a_list = can_be_listed(name) and not optimizer_option(name)
        values = listed_values(name, value) if may_be_a_list else [value]
        if len(values) > 1 or name in checked:
            raise SettingsError(f"The arm {arm!r} must give one value for each setting that it changes.")
        checked[name] = values[0]
    return checked


def _without_others_keywords(arms: list[_Arm], shared: Settings) -> dict[str, Settings]:
    """A shared keyword goes to the arms that have it, and is refused later only if none has."""
    settings = {arm.name: shared.changed(**arm.changes) for arm in arms}
    taken = {name: keywords_taken(each) for name, each in settings.items()}
    taken_by_any = set().union(*taken.values())
    for arm in arms:
        for_others = taken_by_any - taken[arm.name] - arm.changes.keys()
        settings[arm.name] = settings[arm.name].without(*for_others)
    return settings


def choose_setting(kind: str, name: str, *others: str, leave_out: tuple[str, ...] = ()) -> str:
    """One in which arms can differ, or one of `others`."""
    if optimizer_option(name):
        return name
    choices = dict.fromkeys([*names_with(Role.COMPARED), *all_keywords(), *others])
    return choose(kind, name, [choice for choice in choices if choice not in leave_out])


def setting_label(name: str, value: Any) -> str:
    """Like "steps=300". A path is named by its end alone, since reports get shared."""
    return f"{name}={value_in_short(name, value)}"


def value_in_short(name: str, value: Any) -> str:
    if value is None:
        return "none"
    if isinstance(value, tuple) and name in FIELDS:
        return "+".join(value_in_short(name, item) for item in value)
    if has_role(name, Role.PATH) or (isinstance(value, str) and PurePath(value).is_absolute()):
        return paths.short_name(value)
    if isinstance(value, dict):
        return json.dumps(value)
    return f"{value:.10g}" if isinstance(value, float) else str(value)
