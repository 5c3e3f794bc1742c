"""The first thing that a new process does. This file imports nothing large, so that it decides how the rest is."""

import os
import signal
import threading
import time

from srcaps_lib.workbook.importing import large_import


def begin(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends its processes itself.
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    with large_import(is_start_of_process=True):
        import torch._dynamo  # noqa: F401

        import srcaps_lib.workbook.workers.completion  # noqa: F401


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
