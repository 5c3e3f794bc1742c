"""From parameters to what was asked for."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from types import SimpleNamespace
from typing import Any

from srcaps_lib.errors import SettingsError, unknown
from srcaps_lib.models.building import COLOUR_KEYWORDS, SCALE_KEYWORDS
from srcaps_lib.workbook.own_code.code_files import run_code
from srcaps_lib.workbook.settings import keywords
from srcaps_lib.workbook.settings.groups import Design, Workbook
from srcaps_lib.workbook.settings.lists import can_be_listed, listed_values
from srcaps_lib.workbook.settings.presets import SHIPPED_PRESETS, preset_chain, preset_files, preset_values
from srcaps_lib.workbook.settings.reading import as_number, items, read_params, with_named_files
from srcaps_lib.workbook.settings.roles import STUDIES, TRAINERS, Role
from srcaps_lib.workbook.settings.settings import DECLARATIONS, FIELDS, Settings, checked, has_role, with_changes


@dataclass(frozen=True)
class Request:
    settings: Settings  # With the first value of each list.
    lists: dict[str, tuple[Any, ...]]  # Two or more values, from which `studies.designs` makes arms.
    design: Design

    @property
    def parameters(self) -> dict[str, Any]:
        """What the user and the preset have set."""
        lists = {name: list(values) for name, values in self.lists.items()}
        return self.settings.given | self.design.model_dump(exclude_unset=True) | lists

    @property
    def everything(self) -> SimpleNamespace:
        """Every setting, also those at their defaults."""
        return SimpleNamespace(**dict(self.settings) | dict(self.design) | self.lists)

    def values_of(self, name: str) -> tuple[Any, ...]:
        """None, if it was not set."""
        if name in self.lists:
            return self.lists[name]
        return (self.settings.value_of(name),) if name in self.settings.given else ()

    @property
    def overridden(self) -> str | None:
        """The setting that `across` varies, if it was also set to a value that no condition has."""
        varied, _, listed = (self.design.across or "").partition("=")
        values = [as_number(value.lower()) for value in items(listed)]
        for name, value in self.parameters.items():
            if name.lower() == varied.strip().lower() and name not in self.lists:
                return None if all(as_number(str(item).lower()) in values for item in items(value)) else name
        return None

    def changed(self, **changes: Any) -> "Request":
        return _checked_request(with_changes(self.parameters, changes))

    def for_another_workbook(self, notebook: str) -> dict[str, Any]:
        """Parameters that mean the same there. A preset may have been edited, so its values are spelt out."""
        taken = parameters_of(notebook)
        kept = {
            name: value
            for name, value in self.parameters.items()
            if name in taken and name != self.overridden and not has_role(name, Role.OPERATIONAL)
        }
        shipped = [name for name in preset_chain(self.settings.preset) if name in SHIPPED_PRESETS]
        return kept | {"preset": shipped[0] if shipped else FIELDS["preset"].default}


def parameters_of(notebook: str) -> list[str]:
    names = [name for name, declaration in DECLARATIONS.items() if notebook in declaration.notebooks]
    if notebook in TRAINERS:
        return names + [name for name in keywords.all_keywords() if name not in FIELDS]
    if "model" in names:  # It opens checkpoints, whose classes may need their options.
        return names + list(keywords.keywords_in(keywords.added_models()))
    return names


def read_request(parameters: dict[str, Any], notebook: str | None = None) -> Request:
    """Defaults, then the preset, then `parameters`. With a notebook, a parameter that it would not use is refused."""
    typed = with_named_files({name: value for name, value in parameters.items() if not _is_unset(name, value)})
    preset = preset_values(str(typed.pop("preset", FIELDS["preset"].default)))
    run_code(checked(Workbook, {"code": (preset | typed).get("code") or ()}).code)
    if notebook:
        typed = _used_by(notebook, typed, parameters)
    if notebook and notebook not in TRAINERS:
        preset = {name: value for name, value in preset.items() if _serves(notebook, name)}
    request = _checked_request(preset | typed)
    name = request.overridden
    if notebook and name in typed and name in parameters and (name, typed[name]) not in _of_whole_presets(parameters):
        raise SettingsError(
            f"{name} is set to {typed[name]}, but across {request.design.across} gives it other values. "
            f"Leave out {name}, and put that value in across."
        )
    if notebook and notebook not in STUDIES and request.lists:
        name, values = next(iter(request.lists.items()))
        raise SettingsError(
            f"The {notebook} notebook takes one {name}, not {', '.join(map(str, values))}. Only studies compare values."
        )
    return request


def _is_unset(name: str, value: Any) -> bool:
    """None stands for the preset's value."""
    if value is None:
        return name in FIELDS or name in keywords.all_keywords()
    return has_role(name, Role.IDEA) and not items(value)


def _serves(notebook: str, name: str) -> bool:
    """Of a preset's line, in a notebook that does not train. A model there would be taken to describe a checkpoint."""
    is_of_a_study = name in ("model", "across")
    return name in FIELDS and notebook in DECLARATIONS[name].notebooks and not is_of_a_study


def _of_whole_presets(parameters: dict[str, Any]) -> list[tuple[str, Any]]:
    """`papermill -f` passes the whole of a preset's file, also the lines that only other notebooks use."""
    lines: list[tuple[str, Any]] = []
    for path in chain(*preset_files().values()):
        with suppress(SettingsError):  # It is not one that papermill could have passed.
            content = read_params(path)
            if content.keys() <= parameters.keys():
                lines += content.items()
    return lines


def _unknown_parameter(name: str, known: list[str]) -> str:
    """Some come with the options of BasicSR's network_g."""
    if name in SCALE_KEYWORDS and "scale" in known:
        return f"Unknown parameter {name!r}. Set scale, and the model gets that as its {name}."
    if name in COLOUR_KEYWORDS:
        return f"Unknown parameter {name!r}. Leave it out, since every model gets three colours."
    return str(unknown("parameter", name, known))


def _used_by(notebook: str, typed: dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
    taken = parameters_of(notebook)
    problems = []
    for name, value in typed.items():
        if name in taken or (name, value) in _of_whole_presets(parameters):
            continue
        problem = _unknown_parameter(name, taken)
        problems.append(f"The {notebook} notebook has no {name}. {problem}" if name in FIELDS else problem)
    if problems:
        raise SettingsError("\n".join(problems))
    return {name: value for name, value in typed.items() if name in taken}


def _checked_request(parameters: dict[str, Any]) -> Request:
    known = [*FIELDS, *keywords.all_keywords()]
    if strangers := [name for name in parameters if name not in known]:
        raise SettingsError("\n".join(_unknown_parameter(name, known) for name in strangers))
    design = checked(Design, {name: value for name, value in parameters.items() if name in Design.model_fields})
    listed = {}
    for name, value in parameters.items():
        if name not in Design.model_fields:
            listed[name] = listed_values(name, value) if can_be_listed(name) else [value]
    firsts = {name: values[0] for name, values in listed.items()}
    lists = {}
    for name, values in listed.items():
        if len(values) > 1 and has_role(name, Role.SCORED):
            raise incomparable(name, values)
        if len(values) > 1:
            lists[name] = _checked_list(name, values, firsts, parameters[name])
    return Request(
        checked(Settings, firsts), {name: values for name, values in lists.items() if len(values) > 1}, design
    )


def _checked_list(name: str, values: list[Any], firsts: dict[str, Any], typed: Any) -> tuple[Any, ...]:
    try:
        values = [checked(Settings, firsts | {name: value}).value_of(name) for value in values]
    except SettingsError as error:
        raise SettingsError(f"{name} {typed!r} was read as a list of values. {error}") from None
    return tuple(dict.fromkeys(values) if has_role(name, Role.IDEA) else values)


def incomparable(name: str, values: list[Any]) -> SettingsError:
    return SettingsError(
        f"Arms that differ in {name} would be scored on different pictures, so they cannot be compared. To repeat a "
        f"comparison under each value, use across: -p across {name}={','.join(map(str, values))}"
    )
