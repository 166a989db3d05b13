"""The safetensors format in plain numpy, because the reference library has no wasm build.

A file is the header's length (8 bytes, little-endian), the JSON header, then the tensors' bytes.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tunetab.errors import TunetabError
from tunetab.formats.json_keys import without_repeats
from tunetab.formats.nesting import shallow

LENGTH_BYTES = 8
MAX_HEADER_BYTES = 100_000_000  # the format's own limit

# The types that we decode. A file may hold others, in tensors that nobody asks for.
FLOAT_BYTES = {"F32": 4, "F16": 2, "BF16": 2}

_LARGEST = {"F16": 65504.0, "BF16": 3.38e38}
_METADATA = "__metadata__"

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class TensorInfo(msgspec.Struct, frozen=True):
    dtype: str
    shape: Annotated[tuple[_Count, ...], msgspec.Meta(max_length=64)]  # as many as numpy takes
    data_offsets: tuple[_Count, _Count]  # begin and end, counted from Header.data_start


@dataclass(frozen=True, kw_only=True)
class Header:
    tensors: dict[str, TensorInfo]
    metadata: dict[str, str]
    data_start: int


def _damaged(name: str, reason: str) -> TunetabError:
    return TunetabError(f"{name} is damaged or is not a safetensors file: {reason}.")


def header_size(start: bytes, *, file_size: int, name: str = "The file") -> int:
    """How many bytes `read_header` needs, given the file's first `LENGTH_BYTES`."""
    if len(start) < LENGTH_BYTES:
        raise _damaged(name, f"it has only {len(start)} bytes")
    length = int.from_bytes(start[:LENGTH_BYTES], "little")
    declared = f"it declares a header of {length:,} bytes"
    if length > file_size - LENGTH_BYTES:
        raise _damaged(name, f"{declared} and has {file_size:,}")
    if length > MAX_HEADER_BYTES:
        raise _damaged(name, f"{declared}, and the format allows {MAX_HEADER_BYTES:,}")
    return LENGTH_BYTES + length


def read_header(data: bytes, *, file_size: int | None = None, name: str = "The file") -> Header:
    """`data` is the whole file or, with `file_size`, at least its first `header_size` bytes."""
    if file_size is None:
        file_size = len(data)
    data_start = header_size(data[:LENGTH_BYTES], file_size=file_size, name=name)
    try:
        text = shallow(data[LENGTH_BYTES:data_start])
        entries = msgspec.json.decode(text, type=dict[str, Any])
        json.loads(text, object_pairs_hook=without_repeats)
        metadata = msgspec.convert(entries.pop(_METADATA, None), dict[str, str] | None) or {}
        tensors = msgspec.convert(entries, dict[str, TensorInfo])
    except ValueError as error:
        raise _damaged(name, f"its header cannot be read ({error})") from error

    covered = 0
    for key, info in sorted(tensors.items(), key=lambda item: item[1].data_offsets):
        begin, end = info.data_offsets
        if begin != covered or end < begin:
            raise _damaged(name, f"{key:.200} overlaps another tensor or follows a gap")
        width = FLOAT_BYTES.get(info.dtype)
        if width is not None and end - begin != width * math.prod(info.shape):
            size = f"{end - begin:,} bytes for shape {list(info.shape)}"
            raise _damaged(name, f"{key:.200} has {size}")
        covered = end
    if data_start + covered != file_size:
        raise _damaged(name, f"it has {file_size:,} bytes instead of {data_start + covered:,}")
    return Header(tensors=tensors, metadata=metadata, data_start=data_start)


def require_float(key: str, dtype: str, *, name: str = "The file") -> None:
    if dtype not in FLOAT_BYTES:
        raise TunetabError(
            f"{name} stores {key:.200} as {dtype:.20}, and Tunetab reads {', '.join(FLOAT_BYTES)}."
        )


def decode_floats(raw: bytes | memoryview, dtype: str) -> NDArray[np.float32]:
    """A new flat array, widened exactly. `dtype` is one of `FLOAT_BYTES`."""
    if dtype == "BF16":
        return (np.frombuffer(raw, "<u2").astype(np.uint32) << np.uint32(16)).view(np.float32)
    return np.frombuffer(raw, {"F32": "<f4", "F16": "<f2"}[dtype]).astype(np.float32)


def read_tensors(
    data: bytes, *, name: str = "The file"
) -> tuple[dict[str, NDArray[np.float32]], dict[str, str]]:
    """Every tensor as f32, and the metadata. `name` is how errors refer to the file."""
    header = read_header(data, name=name)
    body = memoryview(data)[header.data_start :]
    tensors = {}
    for key, info in header.tensors.items():
        require_float(key, info.dtype, name=name)
        begin, end = info.data_offsets
        try:
            tensors[key] = decode_floats(body[begin:end], info.dtype).reshape(info.shape)
        except ValueError as error:
            raise _damaged(name, f"{key:.200} has an impossible shape") from error
    return tensors, header.metadata


def encode_floats(values: NDArray[Any], dtype: str, *, name: str = "A tensor") -> bytes:
    """Rounds to nearest, ties to even. Refuses a value beyond the type's range."""
    single = np.ascontiguousarray(values, "<f4")
    if dtype == "F32":
        return single.tobytes()
    largest = max(single.max(initial=0), -single.min(initial=0))
    if math.isnan(largest):  # the rounding below would make some of them 0
        raise TunetabError(f"{name} holds NaN.")
    if largest > _LARGEST[dtype]:
        raise TunetabError(
            f"{name} holds a value of size {largest:g}, which {dtype.lower()} cannot store. "
            "Use f32."
        )
    if dtype == "F16":
        return single.astype("<f2").tobytes()
    bits = single.view("<u4")
    rounded: NDArray[np.uint32] = (bits + (0x7FFF + (bits >> 16 & 1))) >> 16
    return rounded.astype("<u2").tobytes()


def encode_header(
    tensors: Mapping[str, tuple[str, tuple[int, ...]]], metadata: Mapping[str, str] | None = None
) -> bytes:
    """What goes before the bytes of `tensors`, each given as (dtype, shape), in that order."""
    entries: dict[str, Any] = {_METADATA: dict(metadata)} if metadata else {}
    offset = 0
    for key, (dtype, shape) in tensors.items():
        start, offset = offset, offset + FLOAT_BYTES[dtype] * math.prod(shape)
        entries[key] = TensorInfo(dtype, shape, (start, offset))
    header = msgspec.json.encode(entries)
    header += b" " * (-len(header) % LENGTH_BYTES)
    return len(header).to_bytes(LENGTH_BYTES, "little") + header


def write_tensors(
    tensors: Mapping[str, NDArray[Any]],
    metadata: Mapping[str, str] | None = None,
    *,
    dtype: str | None = None,
) -> bytes:
    """Without a `dtype`, stores float16 arrays as F16 and all others as F32."""
    types = {k: dtype or ("F16" if x.dtype == np.float16 else "F32") for k, x in tensors.items()}
    # Wider types first, so that every tensor is aligned for readers that map the file.
    order = sorted(tensors, key=lambda key: (-FLOAT_BYTES[types[key]], key))
    header = encode_header({key: (types[key], tensors[key].shape) for key in order}, metadata)
    return b"".join([header, *(encode_floats(tensors[x], types[x], name=x) for x in order)])
