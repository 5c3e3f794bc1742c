"""Text as people type it after `-p` or in YAML. What can be read two ways is refused, with both spellings."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from srcaps_lib import files
from srcaps_lib.errors import SettingsError

_THOUSANDS_WITH_DOTS = re.compile(r"[1-9]\d{0,2}(\.000|(\.\d{3}){2,})")
_LARGEST_STEP_IN_A_LIST = 10  # 50,200 is a usual list, and 2,400 is not.
_NUMBER_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")


def check_dots(text: str) -> None:
    if _THOUSANDS_WITH_DOTS.fullmatch(text.strip()):
        thousands, whole = text.replace(".", ""), text.partition(".")[0]
        raise SettingsError(f"The dot in {text} could mark thousands or decimals. Write {thousands} or {whole}.")


def check_commas(
    name: str, text: str, has_fractions: bool = False, is_allowed: Callable[[str], bool] = lambda number: True
) -> None:
    """A comma separates values, but people also write 2,400 and 0,5. `is_allowed` tells if a number could be meant."""
    uses_dots = "." in text
    for before, after in pairwise(text.strip("[]() ").split(",")):
        before, after = before.lstrip(), after.rstrip()
        if not (before.isdecimal() and re.fullmatch(r"\d+([eE][+-]?\d+)?", after)):
            continue
        looks_like_a_fraction = "e-" in after.lower() or (before == "0" and after != "1")
        if (has_fractions or looks_like_a_fraction) and not uses_dots:
            as_one = f"{before}.{after}"
        elif not has_fractions and _looks_like_thousands(before, after):
            as_one = before + after
        else:
            continue
        if is_allowed(as_one):
            raise SettingsError(
                f"In {name} {text!r}, the comma in {before},{after} could be part of a number or separate two. "
                f"For one number write {as_one}. For two, put a space after the comma."
            )


def _looks_like_thousands(before: str, after: str) -> bool:
    if len(before) > 3 or len(after) != 3 or not after.isdecimal():
        return False
    return after.startswith("0") or int(after) > _LARGEST_STEP_IN_A_LIST * int(before)


def _as_typed(sequence: yaml.SequenceNode) -> str:
    """A list in brackets, with a space wherever it has one after a comma."""
    text, end = "", None
    for item in sequence.value:
        text += "," if end == item.start_mark.index - 1 else ", "
        text += item.value if isinstance(item, yaml.ScalarNode) and item.style is None else "..."
        end = item.end_mark.index
    return f"[{text.removeprefix(', ')}]"


class _StrictLoader(yaml.SafeLoader):
    """YAML's own rules drop a repeated key, and read 0600 as 384."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            line = key.start_mark.line + 1
            if value.value == "" and re.fullmatch(r"\d[\d.]*(e-\d+)?", str(key.value)):
                raise SettingsError(
                    f"In line {line}, the comma before {key.value} cuts a number in two. Write it like 2400 or 0.5."
                )
            if isinstance(value, yaml.SequenceNode):
                check_commas(str(key.value), _as_typed(value))
            if str(key.value) in seen:
                raise SettingsError(f"{key.value!r} is given twice, again in line {line}. Keep one, or rename it.")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_scalar(self, node: Any) -> Any:
        text = super().construct_scalar(node)
        if node.style is None:  # It has no quotes.
            check_dots(text)
            if node.tag in _NUMBER_TAGS and re.fullmatch(r"[+-]?(0[\d_]+|.*:.*)", text):
                raise SettingsError(
                    f"YAML reads {text} in line {node.start_mark.line + 1} as a number in base 8 or 60. "
                    "Write a number without leading zeros or colons, and put text in quotes."
                )
        return text


def read_yaml(text: str | bytes) -> Any:
    return yaml.load(text, _StrictLoader)


def read_params(path: Path) -> dict[str, Any]:
    try:
        values = read_yaml(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise SettingsError(f"{path} cannot be read as YAML: {error}") from error
    except SettingsError as error:
        raise SettingsError(f"{path}: {error}") from None
    if not isinstance(values, dict):
        raise SettingsError(f"{path} must hold lines of the form 'name: value'.")
    return values


def with_named_files(values: dict[str, Any]) -> dict[str, Any]:
    """A file that holds `arms` or `space` is read whole, as `papermill -f` would read it."""
    for name in ("arms", "space"):
        value = values.get(name)
        if isinstance(value, str | Path) and str(value).lower().endswith((".yaml", ".yml")):
            content = read_params(files.resolve(value))
            if name not in content:
                raise SettingsError(f"{value} has no entry '{name}:'.")
            values = content | values | {name: content[name]}
    return values


def items(value: Any) -> list[Any]:
    """A list, also when typed with commas. Anything else is a list of one."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return list(value)
    if not isinstance(value, str):
        return [value]
    is_one_path = "," in value and len(value) < 250 and files.resolve(value.strip()).exists()
    if is_one_path:
        return [value.strip()]
    return [item.strip() for item in value.split(",") if item.strip()]


def as_number(value: Any) -> Any:
    """YAML leaves 1e-4 as text. What is no number stays as it is."""
    if isinstance(value, str):
        check_dots(value)
        with suppress(ValueError):
            return float(value)
    return value


def as_structure(value: Any) -> Any:
    """Text such as "{a: 1}" or "[1, 2]" as what it spells."""
    try:
        return read_yaml(value) if isinstance(value, str) else value
    except yaml.YAMLError:
        raise ValueError("it must be a mapping, like {weight_decay: 0.01}") from None


def parsed(value: Any) -> Any:
    """Like `as_structure`, with all numbers in it as numbers."""

    def with_numbers(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: with_numbers(inner) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [with_numbers(inner) for inner in item]
        return as_number(item)

    return with_numbers(as_structure(value))
