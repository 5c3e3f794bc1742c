"""Data sets checked and decoded once, into one memory-mapped file of 8-bit pixels."""

import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from srcaps_lib import files
from srcaps_lib.errors import DataError, StorageError
from srcaps_lib.images.resizing import downscale
from srcaps_lib.images.tensors import to_tensor
from srcaps_lib.patches import Patches, Pixels
from srcaps_lib.workbook import storage
from srcaps_lib.workbook.data.degradation import NONE, canonical_degradation, degrade, parse_degradation
from srcaps_lib.workbook.data.duplicate_images import Signature, shared_pictures
from srcaps_lib.workbook.data.layouts import Pair
from srcaps_lib.workbook.data.levels import FULL_RANGE
from srcaps_lib.workbook.data.names import clean_text, some
from srcaps_lib.workbook.data.pairs import Decoded, decode, range_problems, remarks
from srcaps_lib.workbook.data.sources import list_source
from srcaps_lib.workbook.own_code.fingerprints import fingerprint

_CACHE_VERSION = 4
_DECODING_THREADS = 4
_QUICK_TO_VERIFY = 200_000_000  # Bytes.


@dataclass(frozen=True)
class Entry:
    """One image. Its LR pixels follow its HR pixels in the file."""

    name: str
    offset: int  # In pixels.
    lr_height: int
    lr_width: int
    content: str
    signature: Signature
    file_height: int  # Before trimming to a multiple of the scale.
    file_width: int
    has_lr_file: bool
    is_flat: bool
    checksum: int
    black: float | None = None  # With `white`, the part of a 16-bit file's range that was stretched.
    white: float | None = None
    is_transparent: bool = False


@dataclass(frozen=True)
class ImageSet:
    name: str
    scale: int
    pixel_file: Path
    entries: tuple[Entry, ...]
    notes: tuple[str, ...] = ()  # What a report must say about the set.
    white_level: int = FULL_RANGE
    degradation: str = NONE
    left_out: tuple[Entry, ...] = ()  # Pictures that cannot be scored.
    renamed_from: str = ""  # The analysis tells sets of one name apart by their degradations.

    def __len__(self) -> int:
        return len(self.entries)

    def __str__(self) -> str:
        own = sum(entry.has_lr_file for entry in self.entries)
        origin = f"{own} with their own LR files" if own else "LR made by bicubic"
        if self.degradation != NONE:
            origin += f", then degraded by {self.degradation}"
        return f"{self.name} ({len(self)} {'image' if len(self) == 1 else 'images'}, {origin})"

    def __getstate__(self) -> dict[str, Any]:
        # Workers map and verify the file themselves.
        return {key: value for key, value in vars(self).items() if key not in ("pixels", "_verified")}

    @cached_property
    def pixels(self) -> Pixels:
        """(pixels, 3). Copy-on-write only because torch warns about read-only arrays; nothing writes to it."""
        return np.asarray(np.memmap(self.pixel_file, np.uint8, mode="c")).reshape(-1, 3)

    @cached_property
    def _verified(self) -> set[tuple[int, int]]:
        return set()

    @property
    def fingerprint(self) -> str:
        """Depends on the pictures alone, not on their names, formats or places."""
        return storage.digest(sorted(entry.content for entry in self.entries))

    @property
    def label(self) -> str:
        return f"{self.name} ({self.fingerprint[:6]})"

    @property
    def signatures(self) -> list[Signature]:
        return [entry.signature for entry in self.entries]

    def verify(self, entry: Entry) -> None:
        """Compares an image's pixels with its checksum, the first time that it is used."""
        if (entry.offset, entry.checksum) in self._verified:
            return
        end = entry.offset + entry.lr_height * entry.lr_width * (self.scale**2 + 1)
        if zlib.crc32(self.pixels[entry.offset : end].data) != entry.checksum:
            with suppress(OSError):
                self.pixel_file.with_suffix(".json").unlink()
            raise StorageError(f"{self.pixel_file} is damaged at {entry.name}. Repeat the command to make it again.")
        self._verified.add((entry.offset, entry.checksum))

    def stored_pair(self, entry: Entry) -> tuple[Pixels, Pixels]:
        """The LR and HR pixels, (h, w, 3) and (s h, s w, 3), before any degradation."""
        self.verify(entry)
        height, width = entry.lr_height, entry.lr_width
        middle = entry.offset + height * width * self.scale**2
        lr = self.pixels[middle : middle + height * width].reshape(height, width, 3)
        return lr, self.pixels[entry.offset : middle].reshape(height * self.scale, width * self.scale, 3)

    def pair(self, entry: Entry) -> tuple[Tensor, Tensor]:
        """The LR and HR images, (3, h, w) and (3, s h, s w)."""
        lr, hr = self.stored_pair(entry)
        if parts := parse_degradation(self.degradation):
            lr = degrade(lr, parts, np.random.default_rng(int(entry.signature["pixels"], 16)))
        return to_tensor(lr), to_tensor(hr)

    def patches(self, patch_size: int, batch_size: int, seed: int, degradation: str | None = None) -> Patches:
        parts = parse_degradation(degradation)
        spoil = (lambda patch, random: degrade(patch, parts, random)) if parts else None
        return Patches(_TrainingPairs(self), patch_size, batch_size, seed, spoil)

    def shorter_side(self, entry: Entry) -> int:
        """In HR pixels."""
        return min(entry.lr_height, entry.lr_width) * self.scale

    def subset(self, entries: Sequence[Entry], name: str | None = None, **changes: Any) -> "ImageSet":
        subset = replace(self, entries=tuple(entries), name=name or self.name, **changes)
        vars(subset).update(pixels=self.pixels, _verified=self._verified)
        return subset

    def scored(self, degradation: str | None = None) -> "ImageSet":
        """The set as it is scored: without flat pictures, and with its LR side degraded the same way every time."""
        degradation = canonical_degradation(degradation)
        mark = "" if degradation == NONE else f"+{degradation}"
        kept = [replace(entry, content=entry.content + mark) for entry in self.entries if not entry.is_flat]
        flat = tuple(entry for entry in self.entries if entry.is_flat)
        note = (
            f"{self.name}: flat pictures are left out for every arm, since bicubic restores them exactly and PSNR "
            f"would be infinite: {some([entry.name for entry in flat], 20)}."
        )
        notes = (*self.notes, note) if flat else self.notes
        return self.subset(kept, degradation=degradation, left_out=flat, notes=notes)

    def shared_with(self, other: "ImageSet") -> list[str]:
        pairs = shared_pictures(self.signatures, other.signatures)
        return [f"{self.name}/{self.entries[i].name} = {other.name}/{other.entries[k].name}" for i, k in pairs]


class _TrainingPairs(Sequence[Any]):
    """A set as `Patches` takes it. Renaming a file does not change the order."""

    def __init__(self, images: ImageSet) -> None:
        self.images, self.entries = images, sorted(images.entries, key=lambda entry: entry.content)

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: Any) -> tuple[Pixels, Pixels]:
        return self.images.stored_pair(self.entries[index])


def refuse(problems: list[str]) -> None:
    if problems:
        raise DataError(clean_text("The data cannot be used:\n- " + "\n- ".join(dict.fromkeys(problems))))


def load_images(sources: Sequence[str], scale: int, cache_folder: Path, white_level: int | None = None) -> ImageSet:
    """All images of `sources` as one set. One DataError lists every problem in them."""
    listings = [list_source(source, scale) for source in sources]
    pairs = list(dict.fromkeys(pair for listing in listings for pair in listing.pairs))
    problems = [problem for listing in listings for problem in listing.problems]
    if not pairs:
        refuse(problems)
    name = clean_text("+".join(listing.name for listing in listings))
    places = sorted({str(path.parent) for pair in pairs for path in (pair.hr, pair.lr) if path})
    folder = cache_folder / f"{storage.slug(name)}-x{scale}-{storage.digest([name, places, white_level])}"
    unchecked = [pair.hr for pair in pairs if not pair.is_checked]
    version = _CACHE_VERSION, fingerprint({"downscaling": downscale}).pieces
    stamp = storage.digest([version, [[_stamp(pair.hr), _stamp(pair.lr)] for pair in pairs], *unchecked])
    pixel_file, index_file = folder / f"{stamp}.pixels", folder / f"{stamp}.json"
    with files.storage_errors(folder), storage.locked(folder / ".lock"):
        images = read_index(index_file)
        if images is None:
            storage.remove_partial_files(folder)
            for stale in (*folder.glob("*.json"), *folder.glob("*.pixels")):
                with suppress(PermissionError):  # Windows keeps a file that is mapped. The next refresh removes it.
                    stale.unlink()
            entries, notes = _decode_all(pairs, scale, white_level, pixel_file, problems)
            notes = [clean_text(f"{name}: {note}") for note in notes]
            images = ImageSet(name, scale, pixel_file, tuple(entries), tuple(notes), white_level or FULL_RANGE)
            storage.write_json(index_file, asdict(images) | {"pixel_file": _size_and_time(pixel_file)})
        refuse(problems)
        about_files = tuple(clean_text(note) for listing in listings for note in listing.notes)
        # This maps the pixels, which then outlive another job's refresh of the cache.
        return images.subset(images.entries, notes=images.notes + about_files)


def read_index(index_file: Path) -> ImageSet | None:
    """A cached set, or None if it is absent or damaged. A cache can always be made again."""
    pixel_file = index_file.with_suffix(".pixels")
    try:
        index = storage.read_json(index_file)
        entries, notes = tuple(Entry(**entry) for entry in index["entries"]), tuple(index["notes"])
        images = ImageSet(index["name"], index["scale"], pixel_file, entries, notes, index["white_level"])
        # A large file that looks untouched is verified as it is used, so that the start stays quick.
        if _size_and_time(pixel_file) != index["pixel_file"] or pixel_file.stat().st_size < _QUICK_TO_VERIFY:
            for entry in entries:
                images.verify(entry)
        return images
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _size_and_time(path: Path) -> list[int]:
    return [path.stat().st_size, path.stat().st_mtime_ns]


def _stamp(path: Path | None) -> tuple[str, int, int, int] | None:
    if path is None or not path.exists():
        return None
    status = path.stat()
    # The change time notices an edit that restored the size and the modification time.
    return str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _decode_all(
    pairs: list[Pair], scale: int, white_level: int | None, pixel_file: Path, problems: list[str]
) -> tuple[list[Entry], list[str]]:
    """Writes the pixels, and returns their entries and notes."""
    entries, findings, problems = [], [], list(problems)
    with files.atomic_file(pixel_file) as file:
        for pair, future in zip(pairs, _decode_ahead(pairs, scale, white_level), strict=True):
            try:
                image = future.result()
            except DataError as problem:
                problems.append(str(problem))
                continue
            pixels = image.hr.tobytes() + image.lr.tobytes()
            black, white = image.findings.stretch or (None, None)
            entry = Entry(
                name=clean_text(pair.hr.name),
                offset=file.tell() // 3,
                lr_height=image.lr.shape[0],
                lr_width=image.lr.shape[1],
                content=image.content,
                signature=image.signature,
                file_height=image.file_size[0],
                file_width=image.file_size[1],
                has_lr_file=pair.lr is not None,
                is_flat=image.is_flat,
                checksum=zlib.crc32(pixels),
                black=black,
                white=white,
                is_transparent=image.findings.is_transparent,
            )
            file.write(pixels)
            entries.append(entry)
            findings.append(image.findings)
        problems += range_problems(findings, white_level)
        if not (problems or file.tell()):
            problems.append(f"{pairs[0].hr} is smaller than {scale} px.")
        refuse(problems)
    return entries, remarks(findings, white_level or FULL_RANGE)


def _decode_ahead(pairs: list[Pair], scale: int, white_level: int | None) -> Iterator[Future[Decoded]]:
    """A few images ahead and no more, so that memory does not grow with the set when the disk is slow."""
    with ThreadPoolExecutor(_DECODING_THREADS) as pool:
        waiting: deque[Future[Decoded]] = deque()
        for pair in pairs:
            waiting.append(pool.submit(decode, pair, scale, white_level))
            if len(waiting) > _DECODING_THREADS:
                yield waiting.popleft()
        yield from waiting
