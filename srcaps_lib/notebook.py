"""What notebooks need beside the front door: their parameters as its keywords, pictures, and links."""

import os
from pathlib import Path
from typing import Any

import psutil
from IPython.display import HTML, display
from torch import Tensor

from srcaps_lib.base import workbook
from srcaps_lib.base.progress import is_interactive
from srcaps_lib.config import NAMES, own_option_defaults
from srcaps_lib.data.sources import built_in_photo
from srcaps_lib.images import read_image
from srcaps_lib.images.crops import heat
from srcaps_lib.report.html import Section, blocks, image_source, styled

# Both live in the notebook's own variables.
_BEFORE, _DECLARED = "_names_before_parameters", "_parameter_names"


def begin_parameters(namespace: dict[str, Any]) -> None:
    """Call with `globals()` at the top of the parameter cell. Whatever is defined from here on is a parameter."""
    end_parameters(namespace)
    for name in namespace.get(_DECLARED, ()):  # So that a line that was corrected or removed leaves nothing behind.
        namespace.pop(name, None)
    namespace[_BEFORE] = set(namespace)


def end_parameters(namespace: dict[str, Any]) -> None:
    """Call in the next cell. papermill puts its own between the two, and only warns about a misspelt name."""
    if before := namespace.pop(_BEFORE, None):
        new = {name: value for name, value in namespace.items() if name not in before and not name.startswith("_")}
        plain = (str, int, float, list, tuple, dict, Path, type(None))
        namespace[_DECLARED] = [n for n, v in new.items() if isinstance(v, plain) and not n.startswith("PAPERMILL_")]


def read_settings(namespace: dict[str, Any]) -> dict[str, Any]:
    """For `ablate(**read_settings(globals()))`: the parameters as they are now, and settings from any other cell."""
    end_parameters(namespace)
    names = [*NAMES, *own_option_defaults(), *namespace.get(_DECLARED, ())]
    return {name: namespace[name] for name in names if name in namespace} | {"notebook": _own_path(namespace)}


def _own_path(namespace: dict[str, Any]) -> str | None:
    """JupyterLab and VS Code tell the kernel. Under papermill it is the first notebook in the command."""
    parent = psutil.Process().parent()
    command = parent.cmdline() if parent else []
    is_papermill = any(Path(word).stem == "papermill" for word in command[:3])
    told = [namespace.get(name) or "" for name in ("__vsc_ipynb_file__", "__session__")]
    named = (Path(word) for word in (command if is_papermill else told) if word.endswith(".ipynb"))
    return next((str(path.absolute()) for path in named), None)


def example_image() -> Tensor:
    """Part of NASA's public-domain portrait of Eileen Collins, (3, 160, 160)."""
    return read_image(built_in_photo("astronaut.png"))[:, 40:200, 145:305]


def pictures(images: dict[str, Tensor], title: str = "Pictures") -> Section:
    """A row of RGB images, and of maps (H, W) in colour, under their names. A name's second line is set smaller."""
    drawn = (image if image.ndim == 3 else heat(image) for image in map(Tensor.squeeze, images.values()))
    tiles = [(image_source(image), *name.partition("\n")[::2]) for name, image in zip(images, drawn, strict=True)]
    return Section(title, blocks.gallery(tiles))


def announce(label: str, path: Path) -> None:
    """Say where something was saved. In JupyterLab it is a link, if it lies inside the workbook."""
    is_inside = path.is_relative_to(workbook.root())
    shown = path.relative_to(workbook.root()) if is_inside else path
    if is_inside and is_interactive():
        display(HTML(styled(blocks.link(label, Path(os.path.relpath(path)).as_posix(), shown))))
    else:
        print(f"{label}: {shown}")
