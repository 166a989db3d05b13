"""A saved session: a sequence's tokens and cache, with all that the cache's values depend on."""

import struct
import zlib
from collections.abc import Sequence
from itertools import accumulate, pairwise

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.bounds import Count
from tunetab.formats.versions import require_version

FORMAT_VERSION = 1

_MAGIC = b"TUNETABS"
# The magic, the version, CRC-32 of all that follows these four, and the length of the header.
_START = struct.Struct("<8sIII")


class Conditions(msgspec.Struct, frozen=True, kw_only=True):
    model_fingerprint: str
    adapter_fingerprint: str | None  # None: the base model
    adapter_scale: float  # with alpha and the rank in it
    cache_type_k: str
    cache_type_v: str
    rope_freq_base: float | None
    rope_freq_scale: float | None


class SessionHeader(msgspec.Struct, frozen=True, kw_only=True):
    model: str  # its name, for messages
    conditions: Conditions
    tokens: list[Count]
    part_sizes: list[Count]


def write_session(header: SessionHeader, parts: Sequence[bytes]) -> bytes:
    text = msgspec.json.encode(header)
    crc = zlib.crc32(text)
    for part in parts:
        crc = zlib.crc32(part, crc)
    return b"".join([_START.pack(_MAGIC, FORMAT_VERSION, crc, len(text)), text, *parts])


def read_session(data: bytes) -> tuple[SessionHeader, list[memoryview]]:
    if len(data) < _START.size or data[: len(_MAGIC)] != _MAGIC:
        raise TunetabError("The file is not a Tunetab session.")
    _, version, crc, header_size = _START.unpack_from(data)
    require_version(version, FORMAT_VERSION, subject="The session")
    rest = memoryview(data)[_START.size :]
    if zlib.crc32(rest) != crc:
        raise TunetabError("The session is cut short or damaged: its checksum does not match.")
    try:
        header = msgspec.json.decode(rest[:header_size], type=SessionHeader)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise TunetabError(f"The session's header is damaged: {error}") from error
    edges = list(accumulate(header.part_sizes, initial=header_size))
    if edges[-1] != len(rest):
        raise TunetabError("The session is damaged: its parts do not add up to its size.")
    return header, [rest[start:end] for start, end in pairwise(edges)]
