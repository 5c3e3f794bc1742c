"""The public data sets, fetched only when a user asks."""

import shutil
import tarfile
import zipfile
from pathlib import Path

from srcaps_lib.base import workbook
from srcaps_lib.base.errors import DataError
from srcaps_lib.base.files import locked, storage_errors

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
    return workbook.root() / "data"


def download(collection: str) -> Path:
    """Fetch, verify and unpack a collection. Its folder appears only when all of it is there."""
    target = downloads_folder() / collection
    work = target.with_name(f".{collection}-unfinished")
    with storage_errors(target), locked(target.with_name(f".{collection}.lock")):
        if target.is_dir():
            return target
        # Verified archives stay here after a failure, so that a second try fetches only the rest.
        archives = [_fetch(url, checksum, work) for url, checksum in COLLECTIONS[collection].items()]
        unpacked = work / "unpacked"
        shutil.rmtree(unpacked, ignore_errors=True)
        for archive in archives:
            _unpack(archive, unpacked)
        unpacked.rename(target)
        shutil.rmtree(work)
    return target


def _fetch(url: str, checksum: str, folder: Path) -> Path:
    import pooch

    try:
        return Path(pooch.retrieve(url, checksum, fname=url.rsplit("/", 1)[1], path=folder, progressbar=True))
    except (OSError, ValueError) as error:
        raise DataError(f"Downloading {url} failed: {error}") from error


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
