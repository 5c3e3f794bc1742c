import gc
import subprocess
import sys

import pytest

from srcaps_lib.workbook.importing import large_import


def test_garbage_is_collected_again_after_an_import_that_fails():
    with pytest.raises(ImportError), large_import():
        assert not gc.isenabled()
        raise ImportError
    assert gc.isenabled()


def test_a_users_program_keeps_its_collector_and_waits_for_no_library_that_it_does_not_need():
    program = """
import gc, sys
from srcaps_lib import ablate
needless = [name for name in ("scipy.stats", "kornia", "torchvision") if name in sys.modules]
print(gc.isenabled(), gc.get_freeze_count(), needless)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True 0 []\n"
