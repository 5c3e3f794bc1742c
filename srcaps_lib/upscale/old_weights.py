"""The format of torch.save before torch 1.6, which many published weights have.

Newer releases of torch read it only by running whatever the file says. It is five pickles, and then each storage's
length and bytes. Here the pickles can make nothing but plain data, and tensors are made from that afterwards.
"""

import pickle
from collections import OrderedDict
from typing import IO, Any, NamedTuple

import torch
from torch import Tensor

SIGNATURE = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"  # The pickle of torch's magic number.
_STORAGES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


class NotPlainError(Exception):
    """A file asks for a class or a function, which the message names."""


class _View(NamedTuple):
    """Where a tensor's values lie."""

    storage: str
    offset: int
    size: tuple[int, ...]
    stride: tuple[int, ...]


class _PlainUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="utf-8")
        self.dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module in ("torch", "torch.cuda") and name in _STORAGES:
            return name
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda storage, offset, size, stride, *_: _View(storage, offset, size, stride)
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda view, *_: view
        raise NotPlainError(f"{module}.{name}")

    def persistent_load(self, description: Any) -> str:
        _, kind, key, _, _, part_of_another = description
        if part_of_another:
            raise NotPlainError("a view of a storage")
        self.dtypes[key] = _STORAGES[kind]
        return key


def load(file: IO[bytes]) -> Any:
    """Tensors are found in dicts, however deep."""
    _magic, _version, _system = (_PlainUnpickler(file).load() for _ in range(3))
    unpickler = _PlainUnpickler(file)
    content = unpickler.load()
    storages = {key: _read_storage(file, unpickler.dtypes[key]) for key in _PlainUnpickler(file).load()}
    return _with_tensors(content, storages)


def _read_storage(file: IO[bytes], dtype: torch.dtype) -> Tensor:
    length = int.from_bytes(_read_exactly(file, 8), "little")
    if not length:
        return torch.empty(0, dtype=dtype)
    return torch.frombuffer(_read_exactly(file, length * dtype.itemsize), dtype=dtype)


def _read_exactly(file: IO[bytes], count: int) -> bytearray:
    content = bytearray(file.read(count))
    if len(content) < count:
        raise EOFError("The file is cut short.")
    return content


def _with_tensors(content: Any, storages: dict[str, Tensor]) -> Any:
    if isinstance(content, _View):  # torch refuses a view that reaches beyond its storage.
        return storages[content.storage].as_strided(content.size, content.stride, content.offset)
    if isinstance(content, dict):
        return {key: _with_tensors(value, storages) for key, value in content.items()}
    return content
