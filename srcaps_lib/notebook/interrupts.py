"""Stop in a notebook: it gives one line, and leaves no package half imported, which only a restart would mend."""

import signal
import sys
import threading
import time
import traceback
from types import FrameType

from srcaps_lib.workbook.progress import Interrupted

_MESSAGE = "Interrupted. Run the cells again to go on. Finished work is kept."
_PATIENCE = 60  # Seconds, after which another Stop ends even an import.


def handle_interrupts() -> None:
    """In the running cell and all later ones, if this is a notebook's kernel."""
    shell = "ipykernel" in sys.modules and sys.modules["IPython"].get_ipython()
    if shell:
        shell.events.register("pre_run_cell", _take_over)  # The kernel puts Python's handler back for each cell.
        _take_over()


def _take_over(cell: object = None) -> None:
    is_main_thread = threading.current_thread() is threading.main_thread()
    if is_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _stop)


def _stop(number: int, frame: FrameType | None) -> None:
    imports = [each for each, _ in traceback.walk_stack(frame) if each.f_code.co_name == "_find_and_load"]
    waiting = sys.getprofile()
    if not imports or (isinstance(waiting, _StopAfter) and time.monotonic() > waiting.deadline):
        raise Interrupted(_MESSAGE)
    if not isinstance(waiting, _StopAfter):
        sys.setprofile(_StopAfter(imports[-1]))


class _StopAfter:
    """Python calls a profile function as each frame returns, and drops one that raises."""

    def __init__(self, outermost_import: FrameType) -> None:
        self.outermost_import, self.deadline = outermost_import, time.monotonic() + _PATIENCE

    def __call__(self, frame: FrameType, event: str, result: object) -> None:
        if frame is self.outermost_import and event == "return":
            raise Interrupted(_MESSAGE)
