"""The files in params/."""

from pathlib import Path
from typing import Any

from srcaps_lib import files
from srcaps_lib.errors import SettingsError, choose
from srcaps_lib.workbook import paths
from srcaps_lib.workbook.settings.reading import read_params, with_named_files
from srcaps_lib.workbook.settings.settings import Settings, checked

SHIPPED_PRESETS = ("smoke", "quick", "standard", "paper")


def preset_files() -> dict[str, list[Path]]:
    """A workbook's own file adds to the package's of the same name, so an old copy keeps meaning that preset."""
    found: dict[str, list[Path]] = {}
    for folder in (paths.TEMPLATE / "params", files.root() / "params"):
        for path in sorted(folder.glob("*.yaml")):
            found.setdefault(path.stem, []).append(path)
    return found


def preset_chain(name: str) -> dict[str, dict[str, Any]]:
    """The values of a preset, then of the one that it names, and so on."""
    presets = preset_files()
    chain: dict[str, dict[str, Any]] = {}
    name = choose("preset", name, presets)
    while True:
        chain[name] = {}
        for path in presets[name]:
            values = with_named_files(read_params(path))
            chain[name] |= {key: value for key, value in values.items() if value is not None}
        base = choose("preset", str(chain[name].get("preset") or name), presets)
        if base == name:
            return chain
        if base in chain:
            raise SettingsError(f"These presets name each other in a circle: {', '.join(chain)}.")
        name = base


def preset_values(name: str) -> dict[str, Any]:
    """A preset adds to the one that it names, as it does under `papermill -f`."""
    chain = preset_chain(name)
    values: dict[str, Any] = {}
    for own in reversed(chain.values()):
        values |= own
    return values | {"preset": next(iter(chain))}


def from_preset(name: str, *wanted: str) -> Settings:
    """Some of a preset's values. Its other settings are not read, so its `code` does not run."""
    values = preset_values(name)
    return checked(Settings, {key: values[key] for key in wanted if values.get(key) is not None})
