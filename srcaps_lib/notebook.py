"""From a notebook's parameter cell to checked settings, and back to the user."""

import ast
from pathlib import Path
from typing import Any

from srcaps_lib.base import workbook
from srcaps_lib.base.errors import SettingsError, unknown
from srcaps_lib.config import Settings, load_settings, preset_values

_INJECTED_HEADING = "# Parameters\n"  # How papermill's cell begins.
_SHIPPED_PRESETS = ("smoke", "quick", "standard", "paper")


def _assigned(cell: str) -> list[str]:
    try:
        statements = ast.parse(cell).body
    except SyntaxError:
        return []
    targets = (target for s in statements for target in getattr(s, "targets", [getattr(s, "target", None)]))
    return [target.id for target in targets if isinstance(target, ast.Name)]


def read_settings(namespace: dict[str, Any]) -> Settings:
    """Call with `globals()`. papermill only warns about a misspelt parameter; this stops the run.

    The kernel's history shows which names the parameter cell declares and which papermill injected.
    """
    declared: list[str] = []
    injected: list[str] = []
    for cell in namespace["In"]:
        names = _assigned(cell)
        if cell.startswith(_INJECTED_HEADING):
            injected = names
        elif {"preset", "output_dir"} <= set(names):
            declared, injected = names, []
    if not declared:
        raise SettingsError("Run the parameter cell first: the one that sets preset and output_dir.")
    if misspelt := [name for name in (*declared, *injected) if name not in Settings.model_fields]:
        known = [name for name in declared if name not in misspelt]
        raise SettingsError("\n".join(str(unknown("parameter", name, known)) for name in misspelt))

    values = {name: namespace[name] for name in (*declared, *injected)}
    # A preset's file also sets what only other notebooks use, and `-f` injects all of it.
    presets = [preset_values(str(name)) for name in (*_SHIPPED_PRESETS, values["preset"]) if name]
    foreign = (name for name in injected if name not in declared)
    if unused := [name for name in foreign if all(values[name] != preset.get(name) for preset in presets)]:
        raise SettingsError(
            "\n".join(f"This notebook has no {name}. {unknown('parameter', name, declared)}" for name in unused)
        )
    return load_settings(**values)


def announce(label: str, path: Path) -> None:
    """Say where something was saved, from the workbook's root if it lies inside."""
    root = workbook.root()
    print(f"{label}: {path.relative_to(root) if path.is_relative_to(root) else path}")
