"""Where a workbook is, and the notebooks, params and trained models that come with the package."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the folders inside the package; in a checkout they lie beside it.
TEMPLATE = _PACKAGE / "template" if (_PACKAGE / "template").is_dir() else _PACKAGE.parent
SHIPPED_MODELS = {name: _PACKAGE / "shipped" / name for name in ("pretrained", "photo")}


def root() -> Path:
    """The nearest folder upward that holds params/, or else the current one."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / "params").is_dir()), here)


def resolve(path: str | Path) -> Path:
    return (root() / Path(path).expanduser()).resolve()


def method_path(source: str | os.PathLike[str]) -> Path:
    """Like `resolve`, but a shipped model's name means that model. "./photo" is the user's own folder."""
    shipped = SHIPPED_MODELS.get(source.lower()) if isinstance(source, str) else None
    return shipped or resolve(Path(source))


def as_named(path: str | Path) -> Path:
    """Like `resolve`, but links keep the names that the user gave them."""
    return Path(os.path.normpath(root() / Path(path).expanduser()))


def is_home(folder: Path) -> bool:
    """Whether the folder is named after a user."""
    return folder == Path.home() or folder.parent.name in ("home", "Users")


def parts_below_home(path: Path) -> tuple[str, ...]:
    home = next(filter(is_home, (path, *path.parents)), None)
    return (path.relative_to(home).parts or ("home",)) if home else path.parts
