import hashlib
import io
import shutil
import tarfile
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import pytest

from srcaps_lib.errors import DataError, WriteError
from srcaps_lib.workbook.data.download import COLLECTIONS, download
from srcaps_lib.workbook.data.sources import list_source
from tests.helpers import picture, save


class Handler(SimpleHTTPRequestHandler):
    """Serves at most `limit` bytes of a file before it hangs up."""

    limit, resumes, starts = None, True, []

    def do_GET(self):
        if not (path := Path(self.translate_path(self.path))).exists():
            return self.send_error(404)
        content, start = path.read_bytes(), int(self.headers["Range"][6:-1]) * self.resumes
        self.starts.append(start)
        if start >= len(content):
            return self.send_error(416)
        self.send_response(206 if self.resumes else 200)
        self.send_header("Content-Length", len(content) - start)
        self.end_headers()
        self.wfile.write(content[start:][: self.limit])


@pytest.fixture
def serve(monkeypatch):
    """Points a collection at archives in the workbook's served/ folder, on a loopback server."""
    Path("served").mkdir()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(Handler, "starts", [])
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    server = HTTPServer(("127.0.0.1", 0), partial(Handler, directory=Path("served").resolve()))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    for collection in COLLECTIONS:
        monkeypatch.setitem(COLLECTIONS, collection, {})

    def offer(collection):
        for path in sorted(Path("served").iterdir()):
            checksum = "sha256:" + hashlib.sha256(path.read_bytes()).hexdigest()
            COLLECTIONS[collection][f"http://127.0.0.1:{server.server_port}/{path.name}"] = checksum

    yield offer
    server.shutdown()
    server.server_close()


def test_benchmarks_then_work_by_name(serve):
    for name in ("Set5", "Set14", "B100", "Urban100"):
        save(f"source/benchmark/{name}/HR/baby.png", picture())
        save(f"source/benchmark/{name}/LR_bicubic/X4/babyx4.png", picture(12, 15))
    shutil.make_archive("served/benchmark", "tar", "source")
    serve("benchmarks")
    download("benchmarks")
    for name in ("Set5", "Set14", "B100", "urban100"):
        listing = list_source(name, 4)
        assert (listing.name.lower(), listing.pairs[0].lr.name) == (name.lower(), "babyx4.png")


def test_a_failed_download_looks_unfinished_and_the_next_keeps_its_good_parts(serve):
    for part, path in enumerate(
        ["DIV2K_train_HR/0001.png", "DIV2K_train_LR_bicubic/X4/0001x4.png", "DIV2K_valid_HR/0801.png"]
    ):
        save(f"source{part}/{path}", picture())
        shutil.make_archive(f"served/{part}", "zip", f"source{part}")
    serve("div2k")
    whole = Path("served/2.zip").read_bytes()
    Path("served/2.zip").write_bytes(whole[:100])
    with pytest.raises(DataError, match=r"2\.zip failed: .*checksum"):
        download("div2k")
    assert "such as data/DIV2K, or run: srcaps download div2k" in list_source("DIV2K", 4).problems[0]
    Path("served/2.zip").write_bytes(whole)
    Path("served/0.zip").unlink()
    download("div2k")
    assert list_source("DIV2K", 4).pairs[0].lr.name == "0001x4.png"
    assert list_source("DIV2K_valid", 4).pairs[0].hr.name == "0801.png"


def test_archives_cannot_write_outside_their_folder(serve, book):
    with zipfile.ZipFile("served/a.zip", "w") as archive:
        archive.writestr("../../../escaped", "x")
    with tarfile.open("served/b.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../../../escaped"), io.BytesIO())
    serve("benchmarks")
    with pytest.raises(DataError, match=r"b\.tar cannot be unpacked safely"):
        download("benchmarks")
    assert not (book / "escaped").exists() and not (book / "data/benchmarks").exists()


@pytest.fixture
def archive(serve):
    save("source/a.png", picture())
    path = Path(shutil.make_archive("served/pictures", "tar", "source"))
    serve("benchmarks")
    return path


def is_unpacked(folder):
    return (folder / "a.png").read_bytes() == Path("source/a.png").read_bytes()


def test_a_dropped_connection_resumes(archive, monkeypatch):
    monkeypatch.setattr(Handler, "limit", 1000)
    assert is_unpacked(download("benchmarks"))
    assert Handler.starts == list(range(0, archive.stat().st_size, 1000))


def test_a_server_that_cannot_resume_is_tried_a_few_times_and_then_from_the_start(archive, monkeypatch):
    monkeypatch.setattr(Handler, "limit", 1000)
    monkeypatch.setattr(Handler, "resumes", False)
    with pytest.raises(DataError, match="connection was dropped"):
        download("benchmarks")
    assert len(Handler.starts) == 6
    monkeypatch.setattr(Handler, "limit", None)
    assert is_unpacked(download("benchmarks"))


def test_an_archive_fetched_by_hand_is_checked_used_and_kept(archive):
    content = archive.read_bytes()
    archive.unlink()
    with pytest.raises(DataError, match="404") as caught:
        download("benchmarks")
    place = Path(str(caught.value).split("save it as ")[1].split(",")[0])
    place.write_bytes(content[:-1])
    with pytest.raises(DataError, match="Replace or delete it"):
        download("benchmarks")
    place.write_bytes(content)
    assert is_unpacked(download("benchmarks")) and place.exists()


def test_too_little_space_is_refused_before_fetching(archive, monkeypatch):
    usage = SimpleNamespace(free=2 * archive.stat().st_size - 1)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(WriteError, match="GB free"):
        download("benchmarks")
    assert Handler.starts == []
    usage.free += 1
    assert is_unpacked(download("benchmarks"))
