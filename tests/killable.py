"""`python -m tests.killable PARAMETERS_JSON` runs an ablation. With `step N` or `save N`, one run dies there."""

import json
import os
import signal
import sys
from pathlib import Path

from srcaps_lib.workbook.settings import read_request
from srcaps_lib.workbook.workers.completion import complete
from tests.helpers import one_job, report_of


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_in_save(number):
    replace, saves = os.replace, []

    def replace_or_die(source, target):
        saves.extend([target] * (Path(target).name == "last.ckpt"))
        if len(saves) == number:
            os.truncate(source, os.path.getsize(source) // 2)
            die()
        replace(source, target)

    os.replace = replace_or_die


if __name__ == "__main__":
    settings = read_request(json.loads(sys.argv[1]))
    if len(sys.argv) == 2:
        report_of(settings).raise_for_failures()
    else:
        when, number = sys.argv[2], int(sys.argv[3])
        if when == "save":
            die_in_save(number)
        complete(one_job(settings), lambda step, history: die() if (when, number) == ("step", step) else None)
