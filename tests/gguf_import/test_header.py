import struct

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from gguf_files import Draft, pack
from tunetab.errors import TunetabError
from tunetab_server.importing.gguf.header import read_header

METADATA = {
    "general.architecture": "llama",
    "number": -7,
    "epsilon": 1e-6,
    "flag": True,
    "words": ["é", "", "a b"],
    "flags": [True, False],
}


@pytest.fixture
def small():
    values = np.arange(64, dtype=np.float32).reshape(2, 32)
    tensors = {"first": (Type.F32, values[0]), "packed": (Type.Q8_0, pack(values, Type.Q8_0))}
    return Draft(dict(METADATA), tensors)


@pytest.mark.parametrize("alignment", [None, 8, 256])
def test_it_agrees_with_the_gguf_package(small, path, alignment):
    small.metadata |= {"general.alignment": alignment} if alignment else {}
    header = read_header(small.write(path))
    assert header.metadata == small.metadata
    assert [(name, t.type, t.shape, t.start, t.size) for name, t in header.tensors.items()] == [
        (t.name, t.tensor_type, tuple(t.shape[::-1]), t.data_offset, t.n_bytes)
        for t in gguf.GGUFReader(path).tensors
    ]


def test_a_file_cut_anywhere_is_refused(small, path):
    last = read_header(small.write(path)).tensors["packed"]
    data = path.read_bytes()
    for length in range(len(b"GGUF"), last.start + last.size):
        path.write_bytes(data[:length])
        with pytest.raises(TunetabError, match=f"cut short or damaged: it has {length} bytes"):
            read_header(path)


def test_no_changed_byte_gives_anything_but_a_header_or_a_message(small, path):
    end = read_header(small.write(path)).tensors["first"].start
    data, refused = path.read_bytes(), 0
    for at in range(end):
        for byte in (b"\x00", b"\x09", b"\xff"):
            path.write_bytes(data[:at] + byte + data[at + 1 :])
            try:
                tensors = read_header(path).tensors
            except TunetabError:
                refused += 1
            else:
                assert all(t.start + t.size <= len(data) for t in tensors.values())
    assert refused > end


@pytest.mark.parametrize(
    ("after", "replacement", "message"),
    [
        (b"GGUF", struct.pack("<I", 1), "of version 1"),
        (b"GGUF", struct.pack(">I", 3), "big-endian"),
        (b"GGUF", struct.pack("<IQ", 3, 1 << 60), "claims 1,152,921,504,606,846,976 tensors"),
        (b"words", struct.pack("<IIQ", 9, 8, 1 << 40), "'words' claims 1,099,511,627,776 items"),
        (b"words", struct.pack("<IIQQ", 9, 8, 3, 1 << 50), "the key 'words' needs"),
        (b"words", struct.pack("<IIQQB", 9, 8, 3, 2, 0xFF), "'words' holds text that is not UTF-8"),
        (b"words", struct.pack("<II", 9, 9), "'words' holds values of type 9"),
        (b"first", struct.pack("<I", 5), "'first' has 5 dimensions"),
        (b"first", struct.pack("<IQI", 1, 32, 999), "'first' has type number 999"),
        (b"first", struct.pack("<IQ", 1, 33), "'packed' overlaps"),
        (b"packed", struct.pack("<IQ", 2, 31), "not whole Q8_0 blocks"),
    ],
)
def test_a_false_header_is_named(small, path, after, replacement, message):
    data = small.write(path).read_bytes()
    at = data.index(after) + len(after)
    path.write_bytes(data[:at] + replacement + data[at + len(replacement) :])
    with pytest.raises(TunetabError, match=message):
        read_header(path)


def test_a_name_may_not_come_twice(small, path):
    path.write_bytes(small.write(path).read_bytes().replace(b"flags", b"words"))
    with pytest.raises(TunetabError, match="'words' comes twice"):
        read_header(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is not a GGUF file: it is empty"),
        (b"<!DOCTYPE html><html>", "begins with b'<!DOCTYPE html>"),
        (b"version https://git-lfs.github.com/spec/v1\n", "begins with b'version https://git-lfs"),
    ],
)
def test_a_failed_download_is_recognisable(store, path, content, message):
    path.write_bytes(content)
    with pytest.raises(TunetabError, match=message):
        store.open(path)
