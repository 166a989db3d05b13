"""Against the reference library, in both directions."""

import json

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tunetab.errors import TunetabError
from tunetab.formats.safetensors import read_tensors, write_tensors


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_reads_what_the_reference_writes(dtype):
    every_pattern = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
    saved = {
        "patterns": every_pattern[~every_pattern.isnan()],
        "matrix": torch.arange(15).reshape(3, 5).to(dtype),
        "scalar": torch.tensor(1.5, dtype=dtype),
        "empty": torch.zeros(0, 4, dtype=dtype),
    }
    tensors, metadata = read_tensors(safetensors.torch.save(saved, {"note": "é"}))
    assert metadata == {"note": "é"}
    assert tensors.keys() == saved.keys()
    for name, values in saved.items():
        assert tensors[name].shape == values.shape
        assert tensors[name].tobytes() == values.float().numpy().tobytes()


def test_the_reference_reads_what_we_write(tmp_path):
    tensors = {
        "a half": np.arange(3, dtype=np.float16),
        "transposed": np.arange(6, dtype=np.float32).reshape(2, 3).T,
    }
    path = tmp_path / "x.safetensors"
    path.write_bytes(write_tensors(tensors, {"format": "pt"}))
    with safetensors.safe_open(path, "np") as file:
        assert file.metadata() == {"format": "pt"}
        for name, values in tensors.items():
            np.testing.assert_array_equal(file.get_tensor(name), values, strict=True)


def file_with(size, **entries):
    header = json.dumps(entries).encode().replace(b" again", b"")
    return len(header).to_bytes(8, "little") + header + bytes(size)


def entry(begin, end, shape=(2,), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


BAD_FILES = {
    "only 0 bytes": b"",
    "declares a header": b"<!doctype html><p>Not found",
    "header cannot be read": (3).to_bytes(8, "little") + b"{\xff}",
    ">= 0": file_with(8, a=entry(0, 8, shape=(-1, -2))),
    "bytes instead of": file_with(7, a=entry(0, 8)),
    r"8 bytes for shape \[3\]": file_with(8, a=entry(0, 8, shape=(3,))),
    "b overlaps": file_with(12, a=entry(0, 8), b=entry(4, 12)),
    "stores a as I32": file_with(8, a=entry(0, 8, dtype="I32")),
    "impossible shape": file_with(0, a=entry(0, 0, shape=(0, 2**62, 2**62))),
    "'a' occurs twice": file_with(8, a=entry(0, 8), **{"a again": entry(0, 8, (4,), "F16")}),
    "length <= 64": file_with(8, a=entry(0, 8, shape=[2**40] * 100_000)),
    "<= 9223372036854775807": file_with(0, a=entry(0, 0, shape=(0, 10**30))),
    "got `array`": file_with(8, a=entry(0, 8), __metadata__=[]),
    " a{200} overlaps": file_with(8, **{"a" * 1000: entry(4, 8)}),
}


@pytest.mark.parametrize("reason", BAD_FILES)
def test_a_bad_file_is_refused_by_name_and_reason(reason):
    with pytest.raises(TunetabError, match=rf"^x\.safetensors .*{reason}"):
        read_tensors(BAD_FILES[reason], name="x.safetensors")


def test_reads_what_the_reference_allows_and_never_writes():
    """Spaces around the header, null metadata, an unknown field, unaligned floats."""
    entries = {"a": entry(2, 6, (1,)), "b": entry(0, 2, (1,), "F16") | {"x": 1}}
    header = f" {json.dumps(entries | {'__metadata__': None})}\n".encode()
    data = len(header).to_bytes(8, "little") + header + bytes(range(60, 66))
    np.testing.assert_equal(read_tensors(data), (safetensors.numpy.load(data), {}))


SOUND = safetensors.numpy.save({"a": np.ones((2, 3), np.float32), "b": np.ones(2, np.float16)})


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.integers(0, len(SOUND) - 1), st.integers(0, 255))
def test_a_changed_byte_is_refused_or_read_as_the_reference_reads_it(position, value):
    data = SOUND[:position] + bytes([value]) + SOUND[position + 1 :]
    try:
        tensors, _ = read_tensors(data)
    except TunetabError:
        return
    np.testing.assert_equal(tensors, safetensors.numpy.load(data))


@pytest.mark.parametrize(("dtype", "kind"), [("F16", torch.float16), ("BF16", torch.bfloat16)])
def test_narrow_types_round_as_pytorch_does(dtype, kind):
    ties = 1 + np.arange(16) * 2.0**-11, 1 + np.arange(16) * 2.0**-8
    values = np.float32([*np.random.default_rng(0).normal(size=1000), *np.ravel(ties)])
    read = safetensors.torch.load(write_tensors({"x": values}, dtype=dtype))["x"]
    assert torch.equal(read, torch.tensor(values).to(kind))
    with pytest.raises(TunetabError, match="x holds a value of size"):
        write_tensors({"x": np.float32([-3.4e38])}, dtype=dtype)
    with pytest.raises(TunetabError, match="x holds NaN"):
        write_tensors({"x": np.uint32([0, 2**31 - 1]).view(np.float32)}, dtype=dtype)
