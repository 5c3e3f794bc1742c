"""The kinds of value that settings take, read as people type them after `-p` or in YAML."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import AfterValidator, BeforeValidator, Field

from srcaps_lib.base import workbook
from srcaps_lib.base.errors import SettingsError, choose
from srcaps_lib.losses import canonical_loss
from srcaps_lib.models import NO_VARIANT, SCALES, STARTS, variant_names


def read_params(path: Path) -> dict[str, Any]:
    try:
        values = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise SettingsError(f"{path} cannot be read as YAML: {error}") from error
    if not isinstance(values, dict):
        raise SettingsError(f"{path} must hold lines of the form 'name: value'.")
    return values


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    with suppress(ValueError):
        return float(value) if isinstance(value, str) else value  # YAML reads 1e-4 as text.
    return value


def _text(value: Any) -> Any:
    if isinstance(value, bool | int | float):
        raise ValueError(
            "it must be text, but was read as a number or a truth value, which loses its spelling (0001 becomes 1). "
            "Pass it with papermill's -r instead of -p, or quote it in YAML"
        )
    return str(value).strip() if isinstance(value, Path | str) else value


def items(value: Any) -> list[Any]:
    """A list, also when typed with commas. Anything else is a list of one."""
    if not isinstance(value, str):
        return list(value) if isinstance(value, list | tuple) else [value]
    is_one_path = "," in value and len(value) < 250 and workbook.resolve(value.strip()).exists()
    return [value.strip()] if is_one_path else [item.strip() for item in value.split(",") if item.strip()]


def parsed(value: Any) -> Any:
    """Text such as "{weight_decay: 1e-4}" as what it spells, with the numbers that YAML leaves as text."""

    def numbers(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: numbers(inner) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [numbers(inner) for inner in item]
        return _number(item) if isinstance(item, str) else item

    return numbers(_yaml(value))


def _yaml(value: Any) -> Any:
    try:
        return yaml.safe_load(value) if isinstance(value, str) else value
    except yaml.YAMLError:
        raise ValueError("it must be a mapping, like {weight_decay: 0.01}") from None


def mapping_or_file(key: str) -> BeforeValidator:
    """A mapping, or the name of a YAML file that has one under `key`."""

    def read(value: Any) -> Any:
        if not (isinstance(value, str | Path) and str(value).lower().endswith((".yaml", ".yml"))):
            return _yaml(value)
        if key not in (content := read_params(workbook.resolve(value))):
            raise ValueError(f"that file has no entry '{key}:'")
        return content[key]

    return BeforeValidator(read)


def one_of(kind: str, choices: Any) -> BeforeValidator:
    return BeforeValidator(lambda value: choose(kind, str(value), choices))


def _scale(value: Any) -> int:
    return int(choose("scale", str(value).lower().removeprefix("x").removesuffix(".0"), map(str, SCALES)))


def _folder_name(name: str) -> str:
    if not re.fullmatch(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]*", name) or len(name.encode()) > 200:
        raise ValueError("it must be one folder's name: at most 200 bytes, with no slash and no leading dot")
    if name.lower() == "index.html":
        raise ValueError("the list of reports has that name")
    return name


def _switch(value: Any) -> str:
    spellings = {"yes": "true", "on": "true", "1": "true", "no": "false", "off": "false", "0": "false"}
    return choose("choice for compile", spellings.get(str(value).lower(), str(value)), ("auto", "true", "false"))


def _start(start: str) -> str:
    names = (*STARTS, *workbook.SHIPPED_MODELS)
    if start.lower() not in names and workbook.resolve(start).exists():
        return start
    return choose("start (it is no file or folder either)", start, names)


def _off(value: Any) -> Any:
    return None if value is False or str(value).lower() in ("none", "off", "0", "0.0") else value


Text = Annotated[str, BeforeValidator(_text), Field(min_length=1)]
Count = Annotated[int, BeforeValidator(_number), Field(ge=1, le=10**9)]
Whole = Annotated[int, BeforeValidator(_number), Field(ge=0, le=2**32)]
Positive = Annotated[float, BeforeValidator(_number), Field(gt=0, allow_inf_nan=False)]
Fraction = Annotated[Positive, Field(lt=1)]
Options = Annotated[dict[str, Any], BeforeValidator(parsed)]
Loss = Annotated[Text, AfterValidator(canonical_loss)]
Variant = Annotated[Text, AfterValidator(lambda variant: "+".join(variant_names(variant)) or NO_VARIANT)]
Scale = Annotated[int, BeforeValidator(_scale)]
Start = Annotated[Text, AfterValidator(_start)]
Switch = Annotated[str, BeforeValidator(_switch)]
FolderName = Annotated[Text, AfterValidator(_folder_name)]
LIST = BeforeValidator(items)
ONCE_EACH = AfterValidator(lambda found: tuple(dict.fromkeys(found)))
MAY_BE_OFF = BeforeValidator(_off)
Names = Annotated[tuple[Text, ...], LIST, ONCE_EACH]
Sources = Annotated[Names, Field(min_length=1)]
