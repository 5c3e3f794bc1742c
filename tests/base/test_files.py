import errno
import fcntl
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from srcaps_lib.errors import StorageError, WriteError
from srcaps_lib.workbook import storage
from tests.helpers import train_one


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_refused(tiny, monkeypatch, code):
    def unsupported(*arguments):
        raise OSError(code, "no locks here")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with pytest.raises(WriteError, match="without flock"):
        train_one(tiny())
    assert not Path("outputs/runs").exists()


def test_tables_come_back_exactly(tmp_path):
    names = ["=1+1", "007", "NA", "", "a,b", 'say "x"', "two\r\nlines", "é"]
    values = [*np.random.default_rng(0).normal(size=5) * 1e-7, np.inf, -np.inf, np.nan]
    for rows in (0, len(names)):
        table = pd.DataFrame({"name": pd.Series(names, dtype=str), "value": values})[:rows]
        storage.write_csv(tmp_path / "table.csv", table)
        pd.testing.assert_frame_equal(storage.read_csv(tmp_path / "table.csv", ["name"]), table, check_exact=True)


@pytest.mark.parametrize("content", [b"a,b\n1\n", b"a,b\n1,2,3\n", b"a,b\n1,2", b"a,b\n1,x\n", b"\xff\n"])
def test_a_damaged_table_is_refused(tmp_path, content):
    (tmp_path / "table.csv").write_bytes(content)
    with pytest.raises(StorageError, match="damaged"):
        storage.read_csv(tmp_path / "table.csv", [])
