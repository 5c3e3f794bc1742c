"""The notebooks, params and trained models that come with the package, and short names for paths."""

import os
from pathlib import Path

from srcaps_lib.errors import SettingsError
from srcaps_lib.files import resolve, root

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the folders inside the package; in a checkout they lie beside it.
TEMPLATE = _PACKAGE / "template" if (_PACKAGE / "template").is_dir() else _PACKAGE.parent
SHIPPED_MODELS = {name: _PACKAGE / "shipped" / name for name in ("pretrained", "photo")}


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


def short_name(typed: str | Path, length: int = 1) -> str:
    """The last `length` parts of a path. Reports get shared, so it never includes a user's name."""
    path = as_named(typed)
    if path.name.startswith("seed-"):
        length = max(length, 2)  # Every run's folder is called like this.
    parts = path.parts[1:]
    for folder in (path, *path.parents):
        if is_home(folder):
            parts = path.relative_to(folder).parts
            break
    return "/".join(parts[-length:]) or "home"


def distinct_names(methods: list[str]) -> list[str]:
    """The shortest endings of the paths that tell them apart."""
    paths = [name.lower() if name.lower() in ("bicubic", *SHIPPED_MODELS) else as_named(name) for name in methods]
    if len(set(paths)) < len(paths):
        raise SettingsError("methods names one method twice.")
    names = []
    for path in paths:
        others = [other for other in paths if other != path]
        length = 1
        while length < len(Path(path).parts) and any(
            short_name(other, length) == short_name(path, length) for other in others
        ):
            length += 1
        names.append(short_name(path, length))
    return [f"{name} ({place})" if names.count(name) > 1 else name for place, name in enumerate(names, start=1)]
