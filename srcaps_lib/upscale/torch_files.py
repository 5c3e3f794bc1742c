"""The tensors in a file that any release of torch.save has written. Nothing in the file runs.

torch's own safe mode refuses the format from before torch 1.6, and any file with a trainer's objects beside its
weights. Here every class or function that a file asks for is an empty stand-in.
"""

import os
import pickle
import zipfile
from collections import OrderedDict
from typing import IO, Any, NamedTuple

import torch
from torch import Tensor

from srcaps_lib.errors import StorageError

_OLD_SIGNATURE = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"  # torch's magic number, after a pickle's header.
_STORAGES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "ComplexFloatStorage": torch.complex64,
    "ComplexDoubleStorage": torch.complex128,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}
_TIMES_ITS_SIZE, _ANY_FILE = 16, 2**26  # Bytes. Layers may share their weights, and an archive may be compressed.
_MOST_TENSORS = 100_000


class _View(NamedTuple):
    """Where a tensor's values lie."""

    storage: str
    offset: int
    size: tuple[int, ...]
    stride: tuple[int, ...]


class _StandIn(dict[Any, Any]):
    """It takes whatever a pickle gives it, and keeps only a mapping's items, since those may be the weights."""

    def ignore(self, *arguments: Any, **keywords: Any) -> Any:
        return None

    __init__ = __setstate__ = __call__ = append = extend = add = ignore
    __hash__ = object.__hash__  # type: ignore[assignment]


class _Unpickler(pickle._Unpickler):  # The one in C lets a file claim any amount of memory.
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")
        self.dtypes: dict[str, torch.dtype] = {}
        self.asked_for: list[str] = []

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module in ("torch", "torch.cuda") and name in _STORAGES:
            return name
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda storage, offset, size, stride, *_: _View(storage, offset, size, stride)
        if module == "torch._utils" and name.startswith("_rebuild_parameter"):
            return lambda view, *_: view
        self.asked_for.append(f"{module}.{name}")
        return type("StandIn", (_StandIn,), {})  # A class of its own, since a pickle can set its attributes.

    def persistent_load(self, description: Any) -> Any:
        if description[0] != "storage":  # Old files name a module's class in this way.
            return description[1]
        _, kind, key, _, _, *part_of_another = description
        if any(part_of_another):
            raise pickle.UnpicklingError("a view of a storage")
        self.dtypes[key] = _STORAGES[kind] if isinstance(kind, str) else torch.uint8
        return key


def read_tensors(file: IO[bytes]) -> tuple[dict[str, Tensor], list[str]]:
    """By their keys in all the mappings around them, joined with dots. And the classes that were left out."""
    allowed = _TIMES_ITS_SIZE * os.fstat(file.fileno()).st_size + _ANY_FILE
    is_old = _OLD_SIGNATURE in file.read(32)
    file.seek(0)
    content, unpickler, stored = _read_old(file) if is_old else _read_archive(file, allowed)
    storages = {
        key: torch.frombuffer(stored[key], dtype=dtype) if stored[key] else torch.empty(0, dtype=dtype)
        for key, dtype in unpickler.dtypes.items()
    }
    tensors = {  # torch refuses a view that reaches beyond its storage.
        name: storages[view.storage].as_strided(view.size, view.stride, view.offset)
        for name, view in _views_in(content, {}).items()
    }
    _check_claim(sum(tensor.nbytes for tensor in tensors.values()), allowed)
    return tensors, unpickler.asked_for


def _check_claim(claimed: int, allowed: int) -> None:
    if claimed > allowed:
        raise StorageError(f"It claims {claimed / 1e9:,.1f} GB of weights, which is far more than it holds.")


def _read_archive(file: IO[bytes], allowed: int) -> tuple[Any, _Unpickler, dict[str, bytearray]]:
    with zipfile.ZipFile(file) as archive:
        _check_claim(sum(member.file_size for member in archive.infolist()), allowed)
        members = {name.partition("/")[2]: name for name in archive.namelist()}
        if "constants.pkl" in members:
            raise StorageError("It is TorchScript, which is a program. Save the network's state_dict() instead.")
        unpickler = _Unpickler(archive.open(members["data.pkl"]))
        content = unpickler.load()
        return content, unpickler, {key: bytearray(archive.read(members[f"data/{key}"])) for key in unpickler.dtypes}


def _read_old(file: IO[bytes]) -> tuple[Any, _Unpickler, dict[str, bytearray]]:
    """Five pickles, and then each storage's length and bytes."""
    _magic, _version, _system = (_Unpickler(file).load() for _ in range(3))
    unpickler, stored = _Unpickler(file), {}
    content = unpickler.load()
    for key in _Unpickler(file).load():
        length = int.from_bytes(file.read(8), "little") * unpickler.dtypes[key].itemsize
        if file.tell() + length > os.fstat(file.fileno()).st_size:
            raise EOFError("The file is cut short.")
        stored[key] = bytearray(file.read(length))
    return content, unpickler, stored


def _views_in(content: Any, known: dict[int, dict[str, _View]]) -> dict[str, _View]:
    """`known` has those of each container so far, since one may hold itself, or the same part again and again.

    The outermost keeps them all alive, so their ids stay theirs.
    """
    if not isinstance(content, dict | list | tuple):
        return {}
    if id(content) not in known:
        known[id(content)], views = {}, {}
        for key, value in content.items() if isinstance(content, dict) else enumerate(content):
            if isinstance(value, _View):
                views[str(key)] = value
            else:
                views |= {f"{key}.{name}": view for name, view in _views_in(value, known).items()}
            if len(views) > _MOST_TENSORS:
                raise StorageError(f"It claims over {_MOST_TENSORS:,} tensors, which no network has.")
        known[id(content)] = views
    return known[id(content)]
