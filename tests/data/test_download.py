import hashlib
import io
import shutil
import tarfile
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from srcaps_lib import cli
from srcaps_lib.data.download import COLLECTIONS
from srcaps_lib.data.sources import list_source
from tests.helpers import picture, save


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Points a collection at archives in the workbook's served/ folder, on a loopback server."""
    Path("served").mkdir()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=Path("served").resolve()))
    threading.Thread(target=server.serve_forever, daemon=True).start()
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
    cli.main(["download", "benchmarks"])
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
    with pytest.raises(SystemExit, match=r"2\.zip failed: SHA256"):
        cli.main(["download", "div2k"])
    assert "srcaps download div2k" in list_source("DIV2K", 4).problems[0]
    Path("served/2.zip").write_bytes(whole)
    Path("served/0.zip").unlink()
    cli.main(["download", "div2k"])
    assert list_source("DIV2K", 4).pairs[0].lr.name == "0001x4.png"
    assert list_source("DIV2K_valid", 4).pairs[0].hr.name == "0801.png"


def test_archives_cannot_write_outside_their_folder(serve, book):
    with zipfile.ZipFile("served/a.zip", "w") as archive:
        archive.writestr("../../../escaped", "x")
    with tarfile.open("served/b.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("../../../escaped"), io.BytesIO())
    serve("benchmarks")
    with pytest.raises(SystemExit, match=r"b\.tar cannot be unpacked safely"):
        cli.main(["download", "benchmarks"])
    assert not (book / "escaped").exists() and not (book / "data/benchmarks").exists()
