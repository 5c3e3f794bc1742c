"""Data sets checked and decoded once, into one memory-mapped file of 8-bit pixels."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from srcaps_lib.base import files
from srcaps_lib.base.errors import DataError
from srcaps_lib.data.layouts import Pair
from srcaps_lib.data.likeness import Signature, shared_pictures, signature
from srcaps_lib.data.sources import list_source
from srcaps_lib.images import downscale, read_photo, to_pixels, to_tensor

_CACHE_VERSION = 1
_DECODING_THREADS = 4
Pixels = NDArray[np.uint8]


@dataclass(frozen=True)
class Entry:
    """One image. Its LR pixels follow its HR pixels in the file."""

    name: str
    offset: int  # In pixels.
    lr_height: int
    lr_width: int
    content: str
    signature: Signature


@dataclass(frozen=True)
class ImageSet:
    name: str
    scale: int
    pixel_file: Path
    entries: tuple[Entry, ...]

    def __len__(self) -> int:
        return len(self.entries)

    def __str__(self) -> str:
        made = sum(entry.content == entry.signature["pixels"] for entry in self.entries)
        origin = "LR made by bicubic" if made == len(self) else f"{len(self) - made} with their own LR files"
        return f"{self.name} ({len(self)} {'image' if len(self) == 1 else 'images'}, {origin})"

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "pixels"}  # Workers map the file themselves.

    @cached_property
    def pixels(self) -> Pixels:
        """(pixels, 3). Copy-on-write only because torch warns about read-only arrays; nothing writes to it."""
        return np.memmap(self.pixel_file, np.uint8, mode="c").reshape(-1, 3)

    @property
    def fingerprint(self) -> str:
        """Depends on the pictures alone, not on their names, formats or places."""
        return files.digest(sorted(entry.content for entry in self.entries))

    @property
    def signatures(self) -> list[Signature]:
        return [entry.signature for entry in self.entries]

    def pair(self, entry: Entry) -> tuple[Tensor, Tensor]:
        """The LR and HR images, (3, h, w) and (3, s h, s w)."""
        height, width = entry.lr_height, entry.lr_width
        middle = entry.offset + height * width * self.scale**2
        lr = self.pixels[middle : middle + height * width].reshape(height, width, 3)
        hr = self.pixels[entry.offset : middle].reshape(height * self.scale, width * self.scale, 3)
        return to_tensor(lr), to_tensor(hr)

    def shorter_side(self, entry: Entry) -> int:
        """In HR pixels."""
        return min(entry.lr_height, entry.lr_width) * self.scale

    def subset(self, entries: Sequence[Entry], name: str | None = None) -> "ImageSet":
        subset = replace(self, entries=tuple(entries), name=name or self.name)
        vars(subset)["pixels"] = self.pixels
        return subset

    def shared_with(self, other: "ImageSet") -> list[str]:
        pairs = shared_pictures(self.signatures, other.signatures)
        return [f"{self.name}/{self.entries[i].name} = {other.name}/{other.entries[k].name}" for i, k in pairs]


def refuse(problems: list[str]) -> None:
    if problems:
        raise DataError("The data cannot be used:\n- " + "\n- ".join(dict.fromkeys(problems)))


def load_images(sources: Sequence[str], scale: int, cache_folder: Path) -> ImageSet:
    """All images of `sources` as one set. One DataError lists every problem in them."""
    listings = [list_source(source, scale) for source in sources]
    pairs = list(dict.fromkeys(pair for listing in listings for pair in listing.pairs))
    problems = [problem for listing in listings for problem in listing.problems]
    refuse([] if pairs else problems)
    name = "+".join(listing.name for listing in listings)
    places = sorted({str(pair.hr.parent) for pair in pairs})
    folder = cache_folder / f"{files.slug(name)}-x{scale}-{files.digest(places)}"
    stamp = files.digest([_CACHE_VERSION, name, [[_stamp(pair.hr), _stamp(pair.lr)] for pair in pairs]])
    pixel_file, index_file = folder / f"{stamp}.pixels", folder / f"{stamp}.json"
    with files.storage_errors(folder), files.locked(folder / ".lock"):
        images = read_index(index_file)
        if images is None:
            files.remove_partial_files(folder)
            for stale in (*folder.glob("*.json"), *folder.glob("*.pixels")):
                stale.unlink()
            images = ImageSet(name, scale, pixel_file, _decode_all(pairs, scale, pixel_file, problems))
            entries = [asdict(entry) for entry in images.entries]
            files.write_json(index_file, {"name": name, "scale": scale, "entries": entries})
        refuse(problems)
        _ = images.pixels  # Mapped now, the pixels outlive another job's refresh of the cache.
    return images


def read_index(index_file: Path) -> ImageSet | None:
    """A cached set, or None if it is absent or not whole. A cache can always be made again."""
    pixel_file = index_file.with_suffix(".pixels")
    try:
        index = files.read_json(index_file)
        images = ImageSet(index["name"], index["scale"], pixel_file, tuple(Entry(**e) for e in index["entries"]))
        expected = sum(3 * entry.lr_height * entry.lr_width * (images.scale**2 + 1) for entry in images.entries)
        return images if pixel_file.stat().st_size == expected else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _stamp(path: Path | None) -> tuple[str, int, int, int] | None:
    if path is None or not path.exists():
        return None
    status = path.stat()
    # The change time notices an edit that restored the size and the modification time.
    return str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _decode_all(pairs: list[Pair], scale: int, pixel_file: Path, problems: list[str]) -> tuple[Entry, ...]:
    entries, problems = [], list(problems)
    with files.atomic_file(pixel_file) as file:
        for pair, decoded in zip(pairs, _decode_ahead(pairs, scale), strict=True):
            try:
                hr, lr, content, likeness = decoded.result()
            except DataError as problem:
                problems.append(str(problem))
                continue
            entries.append(Entry(pair.hr.name, file.tell() // 3, lr.shape[0], lr.shape[1], content, likeness))
            file.write(hr.tobytes())
            file.write(lr.tobytes())
        refuse(problems or ([] if file.tell() else [f"{pairs[0].hr} is smaller than {scale} px."]))
    return tuple(entries)


def _decode_ahead(pairs: list[Pair], scale: int) -> Iterator[Future[tuple[Pixels, Pixels, str, Signature]]]:
    """A few images ahead and no more, so that memory does not grow with the set when the disk is slow."""
    with ThreadPoolExecutor(_DECODING_THREADS) as pool:
        waiting: deque[Future[tuple[Pixels, Pixels, str, Signature]]] = deque()
        for pair in pairs:
            waiting.append(pool.submit(_decode, pair, scale))
            if len(waiting) > _DECODING_THREADS:
                yield waiting.popleft()
        yield from waiting


def _read(path: Path) -> Pixels:
    pixels = read_photo(path).rgb
    return pixels if pixels.dtype == np.uint8 else to_pixels(to_tensor(pixels))


def _decode(pair: Pair, scale: int) -> tuple[Pixels, Pixels, str, Signature]:
    whole = _read(pair.hr)
    height, width = whole.shape[0] // scale, whole.shape[1] // scale
    hr, likeness = whole[: height * scale, : width * scale], signature(whole)
    if pair.lr is None:
        lr = to_pixels(downscale(to_tensor(hr), scale)) if hr.size else np.empty((height, width, 3), np.uint8)
        return hr, lr, likeness["pixels"], likeness
    lr = _read(pair.lr)
    if lr.shape[:2] != (height, width):
        raise DataError(
            f"{pair.lr} is {lr.shape[1]}x{lr.shape[0]}, but {pair.hr.name} is {whole.shape[1]}x{whole.shape[0]}, "
            f"so at x{scale} it must be {width}x{height}."
        )
    return hr, lr, likeness["pixels"] + signature(lr)["pixels"], likeness
