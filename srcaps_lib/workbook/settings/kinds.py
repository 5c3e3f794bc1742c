"""The kinds of value that settings take. Each is a type that pydantic checks, and brings to one spelling."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from srcaps_lib import files
from srcaps_lib.augmentations import AUGMENTATIONS, NO_AUGMENTATION
from srcaps_lib.errors import SettingsError, choose
from srcaps_lib.losses.building import canonical_loss
from srcaps_lib.models.building import NO_VARIANT, SCALES, STARTS, variant_names
from srcaps_lib.optimizers import canonical_optimizer
from srcaps_lib.workbook import paths
from srcaps_lib.workbook.data.degradation import canonical_degradation
from srcaps_lib.workbook.settings.quoted import read_quoted
from srcaps_lib.workbook.settings.reading import as_number, as_structure, items, parsed

CONTROL = "control"


def one_of(kind: str, choices: Iterable[str]) -> BeforeValidator:
    return BeforeValidator(lambda value: choose(kind, str(value), choices))


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return as_number(value)


def _whole_number(value: Any) -> Any:
    number = _number(value)
    if isinstance(number, float) and number % 1 > 0:
        raise ValueError("it must be a whole number. A dot marks decimals, so write thousands without one")
    return number


def _text(value: Any) -> Any:
    if isinstance(value, bool | int | float):
        raise ValueError(
            "it must be text, but was read as a number or a truth value, which loses its spelling (0001 becomes 1). "
            "Pass it with papermill's -r instead of -p, or quote it in YAML"
        )
    return str(value).strip() if isinstance(value, Path | str) else value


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
    names = (*STARTS, *paths.SHIPPED_MODELS)
    if start.lower() not in names and files.resolve(start).exists():
        return start
    return choose("start (it is no file or folder either)", start, names)


def _variant(variant: str) -> str:
    return "+".join(variant_names(variant)) or NO_VARIANT


def _augmentation(name: Any) -> str:
    return choose("augmentation", str(name), [NO_AUGMENTATION, *AUGMENTATIONS])


def _off(value: Any) -> Any:
    return None if value is False or str(value).lower() in ("none", "off", "0", "0.0") else value


def _with_one_control(arms: dict[str, Any]) -> dict[str, Any]:
    """Its name may be in any letter case, as those of all choices may."""
    renamed = {CONTROL if name.lower() == CONTROL else name: changes or {} for name, changes in arms.items()}
    if len(renamed) < len(arms):
        raise SettingsError("arms has the control twice. Keep one.")
    return renamed


def _methods(value: Any) -> dict[str, Any]:
    """By the names that a report gives them."""
    if isinstance(value, str) and value.lstrip().startswith("{") and ":" in value:
        value = as_structure(value)
    if isinstance(value, dict):
        return value
    sources = [_text(source) for source in items(value)]
    if not all(isinstance(source, str) for source in sources):
        raise SettingsError('A module in methods needs a name, as in methods={"mine": network}.')
    sources = list(dict.fromkeys(sources))
    return dict(zip(paths.distinct_names(sources), sources, strict=True))


def _run_filter(term: str) -> str:
    """Runs are matched by names, so the folders that lead there are dropped. Reports would show them."""
    name, is_setting, value = term.partition("=")
    if is_setting and "/" not in name:
        return f"{name}={PurePath(value).name}" if "/" in value else term
    path = PurePath(term)
    return path.parent.name if path.name.startswith("seed-") else path.name


LIST = BeforeValidator(items)
ONCE_EACH = AfterValidator(lambda found: tuple(dict.fromkeys(found)))
MAY_BE_OFF = BeforeValidator(_off)

Text = Annotated[str, BeforeValidator(_text), Field(min_length=1)]
Names = Annotated[tuple[Text, ...], LIST, ONCE_EACH]
Sources = Annotated[Names, Field(min_length=1)]
Count = Annotated[int, BeforeValidator(_whole_number), Field(ge=1, le=10**9)]
Whole = Annotated[int, BeforeValidator(_whole_number), Field(ge=0, le=2**32)]
Positive = Annotated[float, BeforeValidator(_number), Field(gt=0, allow_inf_nan=False)]
Fraction = Annotated[Positive, Field(lt=1)]
Options = Annotated[dict[str, Any], BeforeValidator(parsed)]

Arms = Annotated[dict[Text, dict[str, Any] | None], BeforeValidator(as_structure), AfterValidator(_with_one_control)]
Augmentation = Annotated[str, BeforeValidator(_augmentation)]
Degradation = Annotated[Text, AfterValidator(canonical_degradation)]
FolderName = Annotated[Text, AfterValidator(_folder_name)]
Loss = Annotated[Text, AfterValidator(canonical_loss)]
Methods = Annotated[dict[Text, Text], BeforeValidator(_methods), Field(min_length=1)]
Optimizer = Annotated[Text, AfterValidator(canonical_optimizer)]
Quoted = Annotated[dict[str, dict[str, Any]], BeforeValidator(read_quoted)]
RunFilters = Annotated[tuple[Annotated[Text, AfterValidator(_run_filter)], ...], LIST, ONCE_EACH]
Scale = Annotated[int, BeforeValidator(_scale)]
Start = Annotated[Text, AfterValidator(_start)]
Switch = Annotated[str, BeforeValidator(_switch)]
Variant = Annotated[Text, AfterValidator(_variant)]
