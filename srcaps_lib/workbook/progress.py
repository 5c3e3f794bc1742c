"""Progress with the time remaining: a bar in JupyterLab, and sparse lines anywhere else."""

import sys
import time
from datetime import timedelta
from typing import Any

_SECONDS_BETWEEN_UPDATES = {"bar": 0.2, "lines": 30}


def is_interactive() -> bool:
    """True in a kernel that a person is driving. papermill and nbconvert tell the kernel that nobody can type."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") and shell.get_parent().get("content", {}).get("allow_stdin", False)  # type: ignore[union-attr]


class Progress:
    """Tasks whose sizes add up to `tasks`. Work that was done before it began does not count toward the pace."""

    def __init__(self, tasks: float) -> None:
        self.tasks = tasks
        self.shares: dict[Any, float] = {}
        self.worked = 0.0
        self.began = self.shown = time.monotonic()
        self.bar: Any = None
        if is_interactive():
            import ipywidgets
            from IPython.display import display

            self.bar, self.caption = ipywidgets.FloatProgress(max=tasks), ipywidgets.Label()
            display(ipywidgets.HBox([self.bar, self.caption]))

    def update(self, task: Any, share: float, label: str) -> None:
        if not self.worked and task not in self.shares:
            self.began = time.monotonic()  # Start-up would make the first estimates far too long.
        self.worked += share - self.shares.get(task, share)
        self.shares[task] = share
        if time.monotonic() - self.shown >= self._interval():
            self._show(label)

    def finish(self, task: Any, label: str, size: float = 1) -> None:
        """A task's end always gets a line."""
        self.worked += size - self.shares.get(task, size)
        self.shares[task] = size
        self._show(label)

    def _interval(self) -> float:
        if self.bar is not None:
            return _SECONDS_BETWEEN_UPDATES["bar"]
        return max(_SECONDS_BETWEEN_UPDATES["lines"], (self.shown - self.began) / 20)  # Days stay a few hundred lines.

    def _show(self, label: str) -> None:
        self.shown, done = time.monotonic(), sum(self.shares.values())
        text = f"{done / self.tasks:4.0%}  {label}"
        if self.worked > 0 and done < self.tasks:
            seconds = (self.shown - self.began) / self.worked * (self.tasks - done)
            text += f"; about {timedelta(seconds=round(seconds))} left"
        if self.bar is None:
            print(text, flush=True)
        else:
            self.bar.value, self.caption.value = done, text


class Interrupted(KeyboardInterrupt):
    """The user stopped a study. The message says where it stands."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]
