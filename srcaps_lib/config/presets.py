"""The files in params/."""

from pathlib import Path
from typing import Any

from srcaps_lib.base import workbook
from srcaps_lib.base.errors import choose
from srcaps_lib.config.values import read_params


def preset_files() -> dict[str, list[Path]]:
    """A workbook's own file adds to the package's of the same name, so an old copy keeps meaning that preset."""
    paths: dict[str, list[Path]] = {}
    for folder in (workbook.TEMPLATE / "params", workbook.root() / "params"):
        for path in sorted(folder.glob("*.yaml")):
            paths[path.stem] = [*paths.get(path.stem, ()), path]
    return paths


def preset_values(name: str) -> dict[str, Any]:
    """A file in params/. One that names another preset adds to it, as it does under `papermill -f`."""
    presets = preset_files()

    def read(name: str) -> dict[str, Any]:
        return {key: value for path in presets[name] for key, value in read_params(path).items()}

    name = choose("preset", name, presets)
    return read(choose("preset", str(read(name).get("preset", name)), presets)) | read(name) | {"preset": name}
