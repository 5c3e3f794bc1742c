"""The public data sets, fetched only when a user asks."""

import hashlib
import shutil
import tarfile
import time
import zipfile
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from ssl import SSLError
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from tqdm import tqdm

from srcaps_lib import files
from srcaps_lib.errors import DataError, WriteError
from srcaps_lib.files import storage_errors
from srcaps_lib.workbook.storage import locked

_TIMEOUT = 30  # Seconds of silence.
_TRIES = 5
# Each collection's archives, by address, with their published checksums.
COLLECTIONS = {
    "div2k": {
        "https://data.vision.ee.ethz.ch/cvl/DIV2K/DIV2K_train_HR.zip": (
            "sha256:9d0b9c463f6e35b6c62cc6a930ee2224f670b34c1df841a57670f9acf0f6c335"
        ),
        "https://data.vision.ee.ethz.ch/cvl/DIV2K/DIV2K_train_LR_bicubic_X2.zip": (
            "sha256:a53a424317575838dadce4bcd97cf7b744d6855f43740ed5f0245af3cf4bd850"
        ),
        "https://data.vision.ee.ethz.ch/cvl/DIV2K/DIV2K_train_LR_bicubic_X3.zip": (
            "sha256:ad5c8e5507e2765823d3c2c5bd0934842efcd487c5370604c224090898b3163a"
        ),
        "https://data.vision.ee.ethz.ch/cvl/DIV2K/DIV2K_train_LR_bicubic_X4.zip": (
            "sha256:f006b837f4eb52b82909aa01478e6d6d199eefce932179491d0c9dbb706dde3a"
        ),
        "https://data.vision.ee.ethz.ch/cvl/DIV2K/DIV2K_valid_HR.zip": (
            "sha256:20dd31fd84d777bc1cf5d6b7654a3f569c0aec74458ae094122ad1d0489900fc"
        ),
        "https://data.vision.ee.ethz.ch/cvl/DIV2K/DIV2K_valid_LR_bicubic_X2.zip": (
            "sha256:60eed9875c697df51204aa579e2a699e1d5215095788a097ff54dd17e2664d57"
        ),
        "https://data.vision.ee.ethz.ch/cvl/DIV2K/DIV2K_valid_LR_bicubic_X3.zip": (
            "sha256:04b9a2ed3b4a0715d3924d3ae8514830c3328fac8d30512ce716d6f419e052a3"
        ),
        "https://data.vision.ee.ethz.ch/cvl/DIV2K/DIV2K_valid_LR_bicubic_X4.zip": (
            "sha256:a50a5d1c4b88de4e8d300d8fb2b904c52fe93b2b298a4899697760d7cbb6d553"
        ),
    },
    "benchmarks": {
        "https://cv.snu.ac.kr/research/EDSR/benchmark.tar": ("md5:4ace41d33c2384b97e6b320cd0afd6ba"),
    },
}
NAMED_SETS = {
    "DIV2K": ("div2k", "DIV2K_train_HR"),
    "DIV2K_valid": ("div2k", "DIV2K_valid_HR"),
    **{name: ("benchmarks", f"benchmark/{name}") for name in ("Set5", "Set14", "B100", "Urban100")},
}


def downloads_folder() -> Path:
    return files.root() / "data"


def download(collection: str) -> Path:
    """Fetch, verify and unpack a collection. Its folder appears only when all of it is there."""
    target = downloads_folder() / collection
    work = target.with_name(f".{collection}-unfinished")  # Stays after a failure, so that a second try resumes.
    with storage_errors(target), locked(target.with_name(f".{collection}.lock")):
        if target.is_dir():
            return target
        unpacked = work / "unpacked"
        shutil.rmtree(unpacked, ignore_errors=True)
        unpacked.mkdir(parents=True)
        checksums = COLLECTIONS[collection]
        archives = {url: _by_hand(url) if _by_hand(url).exists() else work / Path(url).name for url in checksums}
        _check_space(archives, work)
        for url, archive in archives.items():
            _provide(url, checksums[url], archive)
        for archive in archives.values():
            _unpack(archive, unpacked)
        unpacked.rename(target)
        shutil.rmtree(work)
    return target


def _by_hand(url: str) -> Path:
    return downloads_folder() / Path(url).name


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _open(url: str, method: str = "GET", **headers: str) -> HTTPResponse:
    return urlopen(Request(url, headers={"User-Agent": "srcaps"} | headers, method=method), timeout=_TIMEOUT)


def _check_space(archives: dict[str, Path], work: Path) -> None:
    present = {url: _size(archive) for url, archive in archives.items()}
    whole = dict(present)
    with suppress(OSError, HTTPException):  # Fetching reports a server that does not answer.
        for url in (url for url, archive in archives.items() if archive != _by_hand(url)):
            with _open(url, "HEAD") as response:
                whole[url] = int(response.headers.get("Content-Length", present[url]))
    needed = 2 * sum(whole.values()) - sum(present.values())  # Pictures are as large unpacked as packed.
    if needed > (free := shutil.disk_usage(work).free):
        raise WriteError(
            f"Fetching and unpacking needs {needed / 1e9:.2f} GB, and {work.parent} has {free / 1e9:.2f} GB free. "
            "Free some space, or make that folder a link to a larger disk."
        )


def _provide(url: str, checksum: str, archive: Path) -> None:
    if archive.exists() and _matches(archive, checksum):
        return
    if archive == _by_hand(url):
        raise DataError(f"{archive} does not have the published checksum of {url}. Replace or delete it.")
    try:
        _fetch(url, archive)
        if _matches(archive, checksum):
            return
        archive.unlink()
        reason = "what came does not have the published checksum"
    except (URLError, HTTPException) as error:
        reason = str(error)
    raise DataError(
        f"Downloading {url} failed: {reason}. Repeat the command to go on, "
        f"or fetch the file by hand, save it as {_by_hand(url)}, and then repeat it."
    )


def _matches(archive: Path, checksum: str) -> bool:
    algorithm, expected = checksum.split(":")
    with archive.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest() == expected


def _fetch(url: str, archive: Path) -> None:
    """Goes on after a dropped connection, for as long as that gets it further."""
    furthest, failures = _size(archive), 0
    while True:
        try:
            return _fetch_rest(url, archive)
        except HTTPError as error:
            if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return None  # Nothing is left to fetch.
            if error.code < HTTPStatus.INTERNAL_SERVER_ERROR:
                raise
            problem: Exception = error
        except (URLError, HTTPException, ConnectionError, TimeoutError, SSLError) as error:
            problem = error
        failures = 0 if _size(archive) > furthest else failures + 1
        furthest = max(furthest, _size(archive))
        if failures == _TRIES:
            raise URLError(problem)
        time.sleep(failures)


def _fetch_rest(url: str, archive: Path) -> None:
    with _open(url, Range=f"bytes={_size(archive)}-") as response:
        start = _size(archive) if response.status == HTTPStatus.PARTIAL_CONTENT else 0
        total = response.length and start + response.length
        bar = tqdm(desc=archive.name, initial=start, total=total, unit="B", unit_scale=True)
        with bar, archive.open("ab" if start else "wb") as file:
            while chunk := response.read1(2**20):
                bar.update(file.write(chunk))
        if response.length:  # What is still owed.
            raise ConnectionError("the connection was dropped")


def _unpack(archive: Path, folder: Path) -> None:
    try:
        if archive.suffix == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(folder)  # Drops ".." and leading slashes from names, and makes no links.
        else:
            with tarfile.open(archive) as tarred:
                tarred.extractall(folder, filter="data")
    except (tarfile.TarError, zipfile.BadZipFile) as error:
        raise DataError(f"{archive.name} cannot be unpacked safely: {error}") from error
