"""The one or more values that a parameter gives."""

from pathlib import Path
from typing import Any

from srcaps_lib.errors import SettingsError
from srcaps_lib.workbook.settings.groups import GROUPS
from srcaps_lib.workbook.settings.keywords import all_keywords
from srcaps_lib.workbook.settings.reading import check_commas, items, parsed
from srcaps_lib.workbook.settings.roles import Role
from srcaps_lib.workbook.settings.settings import FIELDS, checked, has_role


def can_be_listed(name: str) -> bool:
    if name not in FIELDS:
        return True
    if isinstance(FIELDS[name].default, tuple):  # Several folders are one value of train_data.
        return False
    return has_role(name, Role.COMPARED) or has_role(name, Role.SCORED)


def listed_values(name: str, value: Any) -> list[Any]:
    try:
        values = _of_setting(name, value) if name in FIELDS else _of_keyword(name, value)
    except SettingsError:
        raise
    except ValueError as error:
        raise SettingsError(f"{name} cannot be {value!r}: {error}.") from None
    return values or [value]


def _of_setting(name: str, value: Any) -> list[Any]:
    def is_allowed(number: str) -> bool:
        group = next(group for group in GROUPS if name in group.model_fields)
        try:
            checked(group, {name: number})
        except SettingsError:
            return False
        return True

    if not isinstance(value, str):
        return items(value)
    if "," in value and not has_role(name, Role.PATH):
        check_commas(name, value, has_fractions=is_allowed("0.5"), is_allowed=is_allowed)
    return items(parsed(value) if value.lstrip().startswith(("{", "[")) else value)


def _of_keyword(name: str, value: Any) -> list[Any]:
    """A keyword has no declaration, so its default says what kind of value it takes."""
    default = all_keywords().get(name)
    if isinstance(value, Path):
        return [str(value)]
    if isinstance(default, str):
        return items(value)
    is_sequence = isinstance(default, tuple | list)
    if isinstance(value, str):
        if not is_sequence:
            check_commas(name, value, has_fractions=not isinstance(default, int))
        value = parsed(f"[{value}]")
        if len(value) == 1 and isinstance(value[0], list):  # It had its brackets already.
            value = value[0]
    values = items(value)
    if not is_sequence:
        return values
    # For a keyword that is itself a sequence, only a list of sequences makes arms.
    are_sequences = values and all(isinstance(item, list | tuple) for item in values)
    sequences = values if are_sequences else [values]
    return [tuple(each) if isinstance(default, tuple) else list(each) for each in sequences]
