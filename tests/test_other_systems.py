"""What Windows does differently, played here."""

import os
from pathlib import Path

import pytest

from srcaps_lib import files
from srcaps_lib.errors import WriteError
from tests.data.sets import load
from tests.helpers import picture, save


@pytest.mark.parametrize("refusals", [2, 99])
def test_a_write_waits_for_a_reader_of_the_old_file(monkeypatch, refusals):
    def replace_as_windows(new, old):
        if next(left, None) is not None:
            raise PermissionError(13, "Access is denied")
        replace_file(new, old)

    left, replace_file, path = iter(range(refusals)), os.replace, Path("folder/history.csv")
    files.write_file(path, "old")
    monkeypatch.setattr(os, "replace", replace_as_windows)
    monkeypatch.setattr(files.time, "sleep", lambda seconds: None)
    if refusals == 2:
        files.write_file(path, "new")
    else:
        with pytest.raises(WriteError, match="Access is denied"):
            files.write_file(path, "new")
    assert path.read_text() == ("new" if refusals == 2 else "old") and os.listdir("folder") == ["history.csv"]


def test_a_cache_is_refreshed_while_its_old_file_is_mapped(monkeypatch):
    def unlink_as_windows(path, missing_ok=False):
        if path == before.pixel_file:
            raise PermissionError(13, "The file is in use")
        unlink(path, missing_ok)

    save("set/a.png", picture())
    before, unlink = load("set"), Path.unlink
    save("set/b.png", picture(seed=1))
    with monkeypatch.context() as patched:
        patched.setattr(Path, "unlink", unlink_as_windows)
        assert len(load("set")) == 2
    save("set/c.png", picture(seed=2))
    assert [load("set").pixel_file] == list(before.pixel_file.parent.glob("*.pixels"))
