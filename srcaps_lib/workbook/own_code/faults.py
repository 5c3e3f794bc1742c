"""Telling the user's code from this library's and from installed packages, and pointing at its faults."""

import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import srcaps_lib
from srcaps_lib.entries import place_in_words
from srcaps_lib.errors import CodeError, WorkbookError
from srcaps_lib.models.building import SCALE_KEYWORDS

_LIBRARY = Path(srcaps_lib.__file__).parent
_PYTHON = Path(sysconfig.get_path("stdlib"))
HOW_TO_TAKE_THE_SCALE = f"To get its scale, a model must name one of these keywords: {', '.join(SCALE_KEYWORDS)}."
# By a part of the message that torch gives.
_LIKELY_CAUSES = {
    "must match the size": "Two tensors that are combined there differ in shape.",
    "channels, but got": "A layer there was built for another number of channels than it gets.",
    "is invalid for input of size": "It seems to take only some sizes, so pad its input, and crop its output.",
    "Can't call numpy()": "NumPy carries no gradient, so compute this with torch.",
    "modified by an inplace operation": "A tensor is changed after it was used, so write x = x + y for x += y.",
    "on the same device": "A tensor stays on the CPU, so make it a buffer, or move it to the input's device.",
    "halted; None in sys.modules": "Two folders of `code` have that module. Import it at the top of its file.",
    "No module named 'basicsr'": "Only its registry has a stand-in. Install it, or copy the helpers into your file.",
    "unexpected keyword argument 'scale'": HOW_TO_TAKE_THE_SCALE,
    "BFloat16": "It does not work in bf16, so set precision to float32.",
}


@cache
def is_users_file(name: str) -> bool:
    """A notebook's cell counts as a file."""
    path = Path(name)
    is_installed = "site-packages" in path.parts or "dist-packages" in path.parts
    is_pythons = name.startswith("<frozen") or path.is_relative_to(_PYTHON)
    return not (is_installed or is_pythons or path.is_relative_to(_LIBRARY))


def users_line(error: BaseException) -> traceback.FrameSummary | None:
    """The last line of the user's own that ran before the error."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users_file(frame.filename)]
    return frames[-1] if frames else None


def explanation(error: BaseException) -> str:
    """The error, where the user's code met it, and what usually causes it."""
    text = f"{type(error).__name__}: {error}"
    if frame := users_line(error):
        text += f"\nThat was in {place_in_words(frame.filename, frame.lineno)}: {frame.line or frame.name}"
    for symptom, cause in _LIKELY_CAUSES.items():
        if symptom in str(error):
            text += f"\n{cause}"
    return text


@contextmanager
def explained(what_failed: str) -> Iterator[None]:
    """Turn any error into a message that begins with `what_failed`."""
    try:
        yield
    except WorkbookError:
        raise
    except Exception as error:
        raise CodeError(f"{what_failed}: {explanation(error)}") from error
