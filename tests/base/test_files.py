import errno
import fcntl
from pathlib import Path

import pytest

from srcaps_lib.base.errors import WriteError
from tests.helpers import train_one


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_refused(tiny, monkeypatch, code):
    def unsupported(*arguments):
        raise OSError(code, "no locks here")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with pytest.raises(WriteError, match="without flock"):
        train_one(tiny())
    assert not Path("outputs/runs").exists()
