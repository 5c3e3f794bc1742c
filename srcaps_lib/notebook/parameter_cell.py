"""A notebook's parameters: what its parameter cell assigns, and what papermill assigns in the cell that it adds."""

import copy
import linecache
import sys
from pathlib import Path
from typing import Any

import numpy as np
from IPython import get_ipython

from srcaps_lib.notebook.as_typed import check_cell_as_typed, check_command_as_typed, papermill_words
from srcaps_lib.workbook.settings.keywords import all_keywords
from srcaps_lib.workbook.settings.presets import preset_values
from srcaps_lib.workbook.settings.reading import with_named_files
from srcaps_lib.workbook.settings.reference import shown_default
from srcaps_lib.workbook.settings.settings import FIELDS

Namespace = dict[str, Any]
_CELL = "_parameter_cell"  # It lives among the notebook's own variables.
_PLAIN = (str, int, float, list, tuple, range, dict, Path, np.ndarray, np.generic, type(None))
_PAPERMILLS_HEADING = "# Parameters"


def begin_parameters(namespace: Namespace, notebook: str | None = None) -> None:
    """Call with `globals()` at the top of the parameter cell.

    A cell that shows the defaults of `notebook` names it. A value that is left at its default then counts as unset.
    """
    if earlier := namespace.get(_CELL):
        earlier.forget()
    namespace[_CELL] = _ParameterCell(namespace, notebook)
    caller = sys._getframe(1).f_code.co_filename
    namespace[_CELL].text = "".join(linecache.getlines(caller))


def end_parameters(namespace: Namespace) -> None:
    """Call in the next cell. papermill puts its own between the two, and only warns about a misspelt name."""
    if cell := namespace.get(_CELL):
        cell.close()


def read_settings(namespace: Namespace) -> dict[str, Any]:
    """For `ablate(**read_settings(globals()))`. It says which variables look like settings, but are not used."""
    words = papermill_words()
    check_command_as_typed(words)
    cell = namespace.get(_CELL) or _ParameterCell(namespace, None)
    cell.close()
    check_cell_as_typed(cell.text)
    for remark in cell.remarks():
        print(remark, flush=True)
    # JupyterLab and VS Code tell the kernel its notebook. Under papermill it is the first in the command.
    told = words or [namespace.get(name) or "" for name in ("__vsc_ipynb_file__", "__session__")]
    own_path = next((str(Path(word).absolute()) for word in told if word.endswith(".ipynb")), None)
    return {"notebook": own_path} | copy.deepcopy(cell.parameters)


class _ParameterCell:
    def __init__(self, namespace: Namespace, notebook: str | None) -> None:
        self.namespace, self.notebook = namespace, notebook
        self.text = ""
        # Python cannot tell that a name was assigned the value that it had, so these are out of the way meanwhile.
        self.hidden = {name: namespace.pop(name) for name in _setting_names() if name in namespace}
        self.before = dict(namespace)
        self.left_at_default: dict[str, Any] = {}
        self.parameters: dict[str, Any] = {}
        self.is_open, self.has_papermills_cell = True, False
        self.shell = get_ipython()
        if self.shell:
            self.shell.events.register("pre_run_cell", self._before_next_cell)

    def _before_next_cell(self, info: Any) -> None:
        """In a live kernel the next cell that runs may be any, and its variables are not parameters."""
        if info.raw_cell.startswith(_PAPERMILLS_HEADING) and not self.has_papermills_cell:
            self._set_defaults_aside()  # So that `-p steps 600` counts, although the cell shows 600 too.
            self.has_papermills_cell = True
        else:
            self.close()

    def _assigned(self) -> dict[str, Any]:
        assigned, settings = {}, _setting_names()
        for name, value in self.namespace.items():
            is_new = name not in self.before or value is not self.before[name]
            if is_new and not name.startswith(("_", "PAPERMILL_")) and (name in settings or isinstance(value, _PLAIN)):
                assigned[name] = value
        return assigned

    def _set_defaults_aside(self) -> None:
        for name, value in self._assigned().items():
            if self.notebook and name in FIELDS:
                default = shown_default(name, self.notebook)
                if repr(value) == repr(default):
                    self.left_at_default[name] = self.namespace.pop(name)
                elif repr(value) == repr([default]):  # Brackets say that it is meant.
                    self.namespace[name] = default

    def close(self) -> None:
        if not self.is_open:
            return
        self.is_open = False
        if self.shell:
            self.shell.events.unregister("pre_run_cell", self._before_next_cell)
        if not self.has_papermills_cell:
            self._set_defaults_aside()
        self.parameters = copy.deepcopy(self._assigned())
        for name, value in (self.hidden | self.left_at_default).items():
            self.namespace.setdefault(name, value)

    def _is_as_assigned(self, name: str) -> bool:
        assigned = self.left_at_default | self.parameters
        return name in assigned and repr(self.namespace.get(name)) == repr(assigned[name])

    def forget(self) -> None:
        """So that a line that was corrected or removed leaves nothing behind."""
        self.close()
        for name in self.left_at_default | self.parameters:
            if self._is_as_assigned(name):
                self.namespace.pop(name, None)

    def remarks(self) -> list[str]:
        remarks = []
        for name in _setting_names():
            value = self.namespace.get(name)
            if value is not None and isinstance(value, _PLAIN) and not self._is_as_assigned(name):
                remarks.append(
                    f"{name} = {value!r:.60} was assigned outside the parameter cell, so it is not used as a setting. "
                    "To use it, move it there."
                )
        if not self.has_papermills_cell:
            typed = with_named_files(self.parameters)
            for name, value in (preset_values(str(typed.get("preset") or "quick")) | typed).items():
                if name in self.left_at_default and str(value) != str(self.left_at_default[name]):
                    default = self.left_at_default[name]
                    way_out = "take it out there" if default is None else f"write {name} = [{default!r}]"
                    remarks.append(
                        f"{name} is left at its default, so the preset or the file makes it {value}. "
                        f"To keep {default}, {way_out}."
                    )
        return remarks


def _setting_names() -> list[str]:
    return list(FIELDS | all_keywords())
