"""The metadata and the table of tensors at the start of a GGUF file.

The `gguf` package's reader makes an array for every string, which takes seconds and half a
gigabyte on a large vocabulary, and it trusts every count. Nor does it run in a tab.
"""

import math
import os
import struct
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path
from typing import Any, BinaryIO, Generic, NoReturn, TypeVar

import numpy as np

from tunetab.errors import TunetabError

MAGIC = b"GGUF"
VERSIONS = (2, 3)
DEFAULT_ALIGNMENT = 32
MAX_DIMENSIONS = 4
# Far above any published file, and low enough that a false count cannot fill the memory.
MAX_HEADER_BYTES = 256 << 20
MAX_ENTRIES = 1 << 16
MAX_ARRAY_ITEMS = 1 << 23  # of all arrays together

# The types of metadata values, by their numbers.
FLOAT32, STRING, ARRAY = 6, 8, 9
NUMBERS = {
    **dict(enumerate(["u1", "i1", "<u2", "<i2", "<u4", "<i4", "<f4", "?"])),
    **dict(enumerate(["<u8", "<i8", "<f8"], 10)),
}

TensorType = TypeVar("TensorType", bound=IntEnum)


@dataclass(frozen=True, kw_only=True)
class StoredTensor(Generic[TensorType]):
    type: TensorType
    block: tuple[int, int]  # the values in a block of that type, and its bytes
    shape: tuple[int, ...]  # row-major, which is the reverse of the file's order
    start: int  # in the file

    @property
    def size(self) -> int:
        block_values, block_bytes = self.block
        return math.prod(self.shape) // block_values * block_bytes


@dataclass(frozen=True, kw_only=True)
class Header(Generic[TensorType]):
    path: Path
    metadata: dict[str, Any]
    tensors: dict[str, StoredTensor[TensorType]]


def parse_header(
    file: BinaryIO, *, path: Path, blocks: Mapping[TensorType, tuple[int, int]]
) -> Header[TensorType]:
    """Every tensor that it lists lies inside the file, apart from the others.

    `blocks` has the tensor types that the caller knows, each with its `StoredTensor.block`.
    """
    return _Parser(path, file, blocks).parse()


class _Parser(Generic[TensorType]):
    def __init__(
        self, path: Path, file: BinaryIO, blocks: Mapping[TensorType, tuple[int, int]]
    ) -> None:
        self._path, self._file = path, file
        self._types = {int(kind): (kind, block) for kind, block in blocks.items()}
        self._size = file.seek(0, os.SEEK_END)
        file.seek(0)
        self._position = 0
        self._items_left = MAX_ARRAY_ITEMS
        self._subject = "the header"

    def parse(self) -> Header[TensorType]:
        self._check_start()
        tensor_count, key_count = self._unpack("<QQ")
        if max(tensor_count, key_count) > MAX_ENTRIES:
            self._damaged(f"claims {tensor_count:,} tensors and {key_count:,} metadata keys")
        metadata: dict[str, Any] = {}
        for _ in range(key_count):
            key = self._new_name(metadata, "key")
            metadata[key] = self._value(*self._unpack("<I"))
        tensors: dict[str, StoredTensor[TensorType]] = {}
        for _ in range(tensor_count):
            name = self._new_name(tensors, "tensor")
            tensors[name] = self._tensor()
        alignment = metadata.get("general.alignment", DEFAULT_ALIGNMENT)
        return Header(path=self._path, metadata=metadata, tensors=self._place(tensors, alignment))

    def _check_start(self) -> None:
        start = self._file.read(24)
        if not start.startswith(MAGIC):
            found = f"it begins with {start!r}" if start else "it is empty"
            raise TunetabError(f"{self._path} is not a GGUF file: {found}.")
        self._position = self._file.seek(len(MAGIC))
        (version,) = self._unpack("<I")
        if version not in VERSIONS:
            found = "big-endian" if version / (1 << 24) in VERSIONS else f"of version {version}"
            raise TunetabError(
                f"{self._path} is a GGUF file {found}. Tunetab reads little-endian versions "
                f"{' and '.join(map(str, VERSIONS))}."
            )

    def _damaged(self, fault: str) -> NoReturn:
        raise TunetabError(f"{self._path} is damaged: {self._subject} {fault}.")

    def _cut_short(self, needed: int) -> NoReturn:
        raise TunetabError(
            f"{self._path} is cut short or damaged: it has {self._size:,} bytes, and "
            f"{self._subject} needs {needed:,}. Download it again."
        )

    def _take(self, count: int) -> bytes:
        self._position += count
        if self._position > self._size:
            self._cut_short(self._position)
        if self._position > MAX_HEADER_BYTES:
            self._damaged(f"makes the header longer than {MAX_HEADER_BYTES:,} bytes")
        data = self._file.read(count)
        if len(data) != count:
            raise TunetabError(f"{self._path} changed while it was read. Try again.")
        return data

    def _unpack(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, self._take(struct.calcsize(layout)))

    def _strings(self, count: int) -> list[str]:
        take = self._take
        try:
            return [take(int.from_bytes(take(8), "little")).decode() for _ in range(count)]
        except UnicodeDecodeError:
            self._damaged("holds text that is not UTF-8")

    def _new_name(self, known: dict[str, Any], kind: str) -> str:
        self._subject = f"the name of {kind} {len(known) + 1}"
        (name,) = self._strings(1)
        self._subject = f"the {kind} {name[:100]!r}"
        if name in known:
            self._damaged("comes twice")
        return name

    def _value(self, kind: int) -> Any:
        if kind != ARRAY:
            (value,) = self._values(kind, 1)
            # The shortest decimal that gives this f32: 1e-06 again, not 9.999999974752427e-07.
            return float(str(np.float32(value))) if kind == FLOAT32 else value
        kind, count = self._unpack("<IQ")
        self._items_left -= count
        if self._items_left < 0:
            self._damaged(f"claims {count:,} items")
        return self._values(kind, count)

    def _values(self, kind: int, count: int) -> list[Any]:
        if kind == STRING:
            return self._strings(count)
        if kind not in NUMBERS:
            self._damaged(f"holds values of type {kind}, which cannot stand there")
        dtype = np.dtype(NUMBERS[kind])
        return list(np.frombuffer(self._take(count * dtype.itemsize), dtype).tolist())

    def _tensor(self) -> StoredTensor[TensorType]:
        (dimensions,) = self._unpack("<I")
        if not 1 <= dimensions <= MAX_DIMENSIONS:
            self._damaged(f"has {dimensions} dimensions")
        *sizes, number, offset = self._unpack(f"<{dimensions}QIQ")
        if number not in self._types:
            raise TunetabError(
                f"In {self._path}, {self._subject} has type number {number}, which is unknown."
            )
        kind, block = self._types[number]
        if sizes[0] % block[0]:
            self._damaged(f"has rows of {sizes[0]} values, which are not whole {kind.name} blocks")
        return StoredTensor(type=kind, block=block, shape=tuple(reversed(sizes)), start=offset)

    def _place(
        self, tensors: dict[str, StoredTensor[TensorType]], alignment: Any
    ) -> dict[str, StoredTensor[TensorType]]:
        """The table's offsets count from the first aligned byte after it."""
        self._subject = "general.alignment"
        if type(alignment) is not int or alignment < 1 or alignment.bit_count() != 1:
            self._damaged("is not a power of two")
        data_start = end = self._position + -self._position % alignment
        placed = {name: replace(t, start=data_start + t.start) for name, t in tensors.items()}
        for name, tensor in sorted(placed.items(), key=lambda item: item[1].start):
            self._subject = f"the tensor {name[:100]!r}"
            if tensor.start < end or tensor.start % alignment:
                self._damaged("overlaps another or is not aligned")
            end = tensor.start + tensor.size
        if placed and end > self._size:
            self._subject = "its last tensor"
            self._cut_short(end)
        return placed
