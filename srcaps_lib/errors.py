"""Errors that a user can act on."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_CHOICES = 35  # More would bury the hint.


class WorkbookError(ValueError):
    """A problem whose message names the cause and the way out."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback, which would bury the message.
        return [f"{type(self).__name__}: {self}"]


class SettingsError(WorkbookError):
    """A parameter is unknown or impossible."""


class CodeError(SettingsError):
    """Registered code raised an error, or did not do what its kind must."""


class DataError(WorkbookError):
    """An image or a data set cannot be used."""


class StorageError(WorkbookError):
    """Something cannot be written, or what was stored cannot be read back."""


class WriteError(StorageError):
    """The disk is full or a folder is read-only, which would stop every other run too."""


class TrainingError(WorkbookError):
    """A run did not reach its last step."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> SettingsError:
    """The error for a name that is not among `choices`, with the closest one that is."""
    names = list(choices)
    lowered = {choice.lower(): choice for choice in names}
    begun = [choice for choice in lowered if name and choice.startswith(name.lower())]
    closest = get_close_matches(name.lower(), begun or lowered, n=1, cutoff=0)
    message = f"Unknown {kind} {name!r}."
    if closest:
        message += f" The closest is {lowered[closest[0]]!r}."
    if 0 < len(names) <= _MOST_CHOICES:
        message += f" Choices: {', '.join(names)}."
    return SettingsError(message)


def choose(kind: str, name: str, choices: Iterable[str]) -> str:
    """The choice that `name` spells, in any letter case."""
    names = list(choices)
    if name in names:
        return name
    for choice in names:
        if choice.lower() == name.strip().lower():
            return choice
    raise unknown(kind, name, names)
