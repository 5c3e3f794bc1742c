"""Pictures, links and tables for a notebook's cells."""

import os
from pathlib import Path

from IPython.display import HTML, display
from torch import Tensor

from srcaps_lib import files
from srcaps_lib.errors import choose
from srcaps_lib.images import read_image
from srcaps_lib.report.html import Section, blocks, colour_key, image_source, section, styled
from srcaps_lib.workbook.crops import heat
from srcaps_lib.workbook.data.sources import built_in_photo
from srcaps_lib.workbook.progress import is_interactive
from srcaps_lib.workbook.settings.reference import settings_of
from srcaps_lib.workbook.settings.roles import NOTEBOOKS


def all_settings(notebook: str) -> Section:
    """Every setting of a notebook with its default and help, folded away until it is wanted."""
    rows = [
        (name, "" if default is None else default, help)
        for name, default, help in settings_of(choose("notebook", notebook, NOTEBOOKS))
    ]
    table = blocks.table(("Setting", "Default", "Meaning"), rows, numeric=False)
    return section(
        "Settings", blocks.folded(f"All {len(rows)} settings. Any can go in the cell above, or after -p", table)
    )


def example_image() -> Tensor:
    """Part of NASA's public-domain portrait of Eileen Collins, (3, 160, 160)."""
    return read_image(built_in_photo("astronaut.png"))[:, 40:200, 145:305]


def pictures(images: dict[str, Tensor], title: str = "Pictures") -> Section:
    """A row of RGB images, and of maps (H, W) in colour, under their names. A name's second line is set smaller."""
    tiles = []
    for name, image in images.items():
        image = image.squeeze()
        heading, _, detail = name.partition("\n")
        tiles.append((image_source(image if image.ndim == 3 else heat(image)), heading, detail))
    has_maps = any(image.squeeze().ndim == 2 for image in images.values())
    return section(title, blocks.gallery(tiles), colour_key("0", "each map's highest") if has_maps else "")


def announce(label: str, path: Path) -> None:
    """Say where something was saved. In JupyterLab it is a link, if it lies inside the workbook."""
    is_inside = path.is_relative_to(files.root())
    shown = path.relative_to(files.root()) if is_inside else path
    if is_inside and is_interactive():
        display(HTML(styled(blocks.link(label, Path(os.path.relpath(path)).as_posix(), shown))))
    else:
        print(f"{label}: {shown}")
