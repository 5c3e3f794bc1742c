"""The settings of a report, and the command that makes it again."""

import json
import shlex
from pathlib import Path
from typing import Any

from srcaps_lib.config import Settings, load_settings, values
from srcaps_lib.config.parts import OPERATIONAL, PARAMETERS, PATHS
from srcaps_lib.data.sources import map_paths
from srcaps_lib.report.html import Section, blocks, section
from srcaps_lib.report.privacy import PLACEHOLDER, public_path

_ALWAYS_SHOWN = (
    *("preset", "control_loss", "seed", "seeds", "trials", "objective", "methods", "method", "ensemble", "scale"),
    *("size", "start", "steps", "batch_size", "patch_size", "optimizer", "schedule"),
    *("train_data", "validation_data", "test_data", "protocols"),
)


def _public(name: str, value: Any) -> Any:
    """`value` without the paths of this machine, wherever they are in it."""
    if isinstance(value, dict):
        return {
            key: _public(key if name in ("arms", "") or key in PATHS else "", inner) for key, inner in value.items()
        }
    if name == "across":
        varied, _, listed = value.partition("=")
        return f"{varied}={_typed(varied.strip(), listed)}"
    if name not in PATHS or value is None:
        return value
    return ",".join(map_paths(str(item), public_path) for item in values.items(value))


def _typed(name: str, value: Any) -> str:
    value = _public(name, value)
    if isinstance(value, list | tuple) and not any(isinstance(item, dict | list | tuple) for item in value):
        return ",".join("none" if item is None else str(item) for item in value)
    return json.dumps(value) if isinstance(value, dict | list | tuple) else str(value)


def _changed(settings: Settings) -> dict[str, str]:
    preset, left_out = load_settings(preset=settings.preset).parameters, (*OPERATIONAL, "notebook", "dry_run")
    changed = {
        k: v for k, v in settings.parameters.items() if k == "preset" or (v != preset.get(k) and k not in left_out)
    }
    typed = {name: _typed(name, "none" if value is None else value) for name, value in changed.items()}
    return {name: text for name, text in typed.items() if name != "output_dir" or not text.startswith(PLACEHOLDER)}


def repeat_command(notebook: str, settings: Settings) -> str:
    path = public_path(settings.notebook) if settings.notebook else f"notebooks/{notebook}.ipynb"
    output = f"outputs/{Path(path).stem}{'-again' * path.startswith('outputs/')}.ipynb"
    words = ["papermill", path, output]
    for name, text in _changed(settings).items():
        words += ["-r" if name == "name" or (name in PATHS and not text[:1].isalpha()) else "-p", name, text]
    return shlex.join(words)


def settings_section(
    notebook: str, settings: Settings, provenances: list[dict[str, Any]], own_code: list[str]
) -> Section:
    usual = (name for name in _ALWAYS_SHOWN if name in PARAMETERS[notebook])
    shown = {name: _typed(name, settings.parameters[name]) for name in usual} | _changed(settings)
    rows = [(name, text.replace(", ", ",").replace(",", ", ")) for name, text in shown.items() if name != "output_dir"]
    facts = {
        "trained on": lambda p: f"{p['device']}, {p['precision']}" + ", compiled" * p["compiled"],
        "versions": lambda p: ", ".join(f"{name} {version}" for name, version in p["versions"].items()),
        "commit": lambda p: p["commit"] or "unknown",
    }
    rows += [(name, "; ".join(sorted(set(map(fact, provenances))))) for name, fact in facts.items() if provenances]
    command, needs = repeat_command(notebook, settings), []
    if PLACEHOLDER in command:
        needs.append(f"Fill in each {PLACEHOLDER}... first: those files lie outside the workbook.")
    if own_code and not settings.notebook:
        needs.append(f"Add a cell to that notebook first that registers the author's own {', '.join(own_code)}.")
    return section(
        "Settings",
        blocks.paragraph(
            f"This command {'runs' if settings.dry_run else 'repeats'} it, from the workbook's top folder:"
        ),
        blocks.command(command),
        blocks.notes(needs),
        blocks.table(("Setting", "Value"), rows, numeric=False),
    )
