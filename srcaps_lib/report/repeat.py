"""The settings of a report, and the command that makes it again."""

import json
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from srcaps_lib.entries import definition_of
from srcaps_lib.errors import SettingsError
from srcaps_lib.report.html import Section, blocks, section
from srcaps_lib.report.privacy import PLACEHOLDER, public_path
from srcaps_lib.workbook import paths
from srcaps_lib.workbook.data.sources import map_paths
from srcaps_lib.workbook.own_code.registries import REGISTRIES, Entry
from srcaps_lib.workbook.settings import Request, Role, has_role, names_with
from srcaps_lib.workbook.settings.kinds import CONTROL, MAY_BE_OFF
from srcaps_lib.workbook.settings.reading import items
from srcaps_lib.workbook.settings.request import parameters_of
from srcaps_lib.workbook.settings.settings import FIELDS

_MODULE = "a module in Python: "


def module_stand_in(name: str) -> str:
    """What the settings hold for a method that was given as a module."""
    return _MODULE + name


def _public(name: str, value: Any) -> Any:
    """`value` without the paths of this machine, wherever they are in it."""
    if name == "methods":
        return _public_methods(value)
    if isinstance(value, dict):  # Arms hold settings, and so does a search space.
        return {key: _public(key if has_role(key, Role.PATH) else "", inner) for key, inner in value.items()}
    if isinstance(value, list | tuple) and not has_role(name, Role.PATH):
        return [_public(name, item) for item in value]
    if name == "across" and value:
        varied, _, listed = value.partition("=")
        return f"{varied}={_typed(varied.strip(), items(listed))}"
    is_path = has_role(name, Role.PATH) or (isinstance(value, str | Path) and Path(value).is_absolute())
    if not is_path or value is None:
        return value
    return ",".join(map_paths(str(item), public_path) for item in items(value))


def _public_methods(methods: dict[str, str]) -> str | dict[str, str]:
    public = {name: source if source.startswith(_MODULE) else public_path(source) for name, source in methods.items()}
    with suppress(SettingsError):  # One source under two names.
        if paths.distinct_names(list(methods.values())) == list(methods):
            return ",".join(public.values())
    return public


def _typed(name: str, value: Any) -> str:
    value = _public(name, value)
    if not isinstance(value, dict | list):
        return "none" if value is None else str(value)
    if isinstance(value, dict) or any(isinstance(item, dict | list) for item in value):
        plain = json.loads(json.dumps(value))
        return yaml.safe_dump(plain, default_flow_style=True, sort_keys=False, allow_unicode=True, width=10**6).strip()
    words = ["none" if item is None else str(item) for item in value]
    has_whole_number = any(word.isdecimal() for word in words[:-1])  # A bare comma could then be part of a number.
    return (", " if has_whole_number else ",").join(words)


def _may_be_off(name: str) -> bool:
    return name in FIELDS and MAY_BE_OFF in FIELDS[name].metadata


def _command_parameters(notebook: str, request: Request) -> dict[str, str]:
    typed = {}
    for name, value in request.for_another_workbook(notebook).items():
        if value in ((), [], {}) or (value is None and not _may_be_off(name)):
            continue
        if name not in FIELDS and isinstance(value, tuple | list) and name not in request.lists:
            value = [value]  # One value, which is a sequence.
        typed[name] = _typed(name, value)
    if typed.get("output_dir", "").startswith(PLACEHOLDER):
        del typed["output_dir"]
    return {"preset": typed.pop("preset")} | typed


def repeat_command(notebook: str, request: Request) -> str:
    own_path = request.settings.notebook
    path = public_path(own_path) if own_path else f"notebooks/{notebook}.ipynb"
    stem = f"{Path(path).stem}-again" if path.startswith("outputs/") else Path(path).stem
    words = ["papermill", path, f"outputs/{stem}.ipynb"]
    for name, text in _command_parameters(notebook, request).items():
        is_text = has_role(name, Role.PATH) or (name not in FIELDS and isinstance(request.parameters[name], str))
        may_look_like_a_number = name == "name" or (is_text and not text[:1].isalpha())
        words += ["-r" if may_look_like_a_number else "-p", name, text]
    return shlex.join(words)


def _provenance_rows(provenances: list[dict[str, Any]]) -> list[tuple[str, str]]:
    facts: dict[str, set[str]] = {"trained on": set(), "versions": set(), "commit": set()}
    for each in provenances:
        hardware = f"{each['device']}, {each['precision']}"
        facts["trained on"].add(f"{hardware}, compiled" if each["compiled"] else hardware)
        facts["versions"].add(", ".join(f"{name} {version}" for name, version in each["versions"].items()))
        facts["commit"].add(each["commit"] or "unknown")
    return [(name, "; ".join(sorted(values))) for name, values in facts.items() if values]


def _overruled(request: Request, shown: dict[str, str]) -> dict[str, str]:
    """Settings whose own value is not what the arms had."""
    settings, overruled = request.settings, {}
    for name, value in (request.design.arms.get(CONTROL) or {}).items():
        overruled["control_loss" if name == "loss" else name] = _typed(name, value)
    if settings.fine_tunes:
        overruled["size"] = "that of the start"
    if request.design.across:
        name, _, values = _typed("across", request.design.across).partition("=")
        overruled[name.strip().lower()] = values
    if settings.tune:
        overruled[settings.tune.lower()] = "tuned for each arm"
    return {name: text for name, text in overruled.items() if name in shown}


def settings_section(
    notebook: str, request: Request, provenances: list[dict[str, Any]], entries: list[Entry]
) -> Section:
    settings, everything = request.settings, vars(request.everything)
    usual = [name for name in names_with(Role.SHOWN) if name in parameters_of(notebook)]
    shown = {name: _typed(name, everything[name]) for name in usual} | _command_parameters(notebook, request)
    shown["preset"] = settings.preset
    shown |= _overruled(request, shown)
    rows = [(name, text.replace(", ", ",").replace(",", ", ")) for name, text in shown.items() if name != "output_dir"]

    command, needs = repeat_command(notebook, request), []
    if PLACEHOLDER in command:
        needs.append(f"Fill in each {PLACEHOLDER}... first: those files lie outside the workbook.")
    if _MODULE in command:
        needs.append("Some methods were modules in Python. Save their weights, and name those files in their place.")
    # The reader's own library may lack what a notebook's cell or a script has registered.
    modules = {f"{kind} {name}": definition_of(REGISTRIES[kind].get(name)).__module__ for kind, name in entries}
    own_code = [label for label, module in modules.items() if not str(module).startswith("srcaps_lib.")]
    if own_code and not (settings.notebook or settings.code):
        needs.append(f"Add -p code with a file that registers the author's own {', '.join(own_code)}.")
    verb = "runs" if settings.dry_run else "repeats"
    return section(
        "Settings",
        blocks.paragraph(f"This command {verb} it, from the workbook's top folder:"),
        blocks.command(command),
        blocks.notes(needs),
        blocks.table(("Setting", "Value"), rows + _provenance_rows(provenances), numeric=False),
    )
