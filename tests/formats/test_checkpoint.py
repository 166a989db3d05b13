import dataclasses
import json
import zlib

import numpy as np
import pytest
import safetensors.numpy

from tunetab.errors import TunetabError
from tunetab.formats.checkpoint import Checkpoint, DamagedCheckpointError
from tunetab.formats.peft import WEIGHTS_FILE, LoraWeights, write_peft

PATH = "model.layers.0.mlp.up_proj"
KEY = f"base_model.model.{PATH}"


def pairs(seed):
    random = np.random.default_rng(seed)
    # B is a transposed view, as a caller may well hold it.
    return {PATH: (random.random((2, 3), np.float32), random.random((2, 5), np.float32).T)}


@pytest.fixture
def checkpoint():
    return Checkpoint(
        base_model="tiny",
        base_fingerprint="abc",
        step=7,
        adapter=LoraWeights(rank=2, alpha=0.1, rslora=True, pairs=pairs(0)),
        first_moments=pairs(1),
        second_moments=pairs(2),
        run={"history": [{"loss": 1 / 3}], "note": "é"},
    )


def test_round_trip_is_exact(checkpoint):
    read = Checkpoint.from_bytes(checkpoint.to_bytes())
    np.testing.assert_equal(dataclasses.asdict(read), dataclasses.asdict(checkpoint))


def test_it_is_a_safetensors_file_with_the_weights_under_pefts_names(checkpoint):
    stored = safetensors.numpy.load(checkpoint.to_bytes())
    adapter = safetensors.numpy.load(write_peft(checkpoint.adapter, base_model="")[WEIGHTS_FILE])
    np.testing.assert_equal({key: stored[key] for key in adapter}, adapter)
    assert len(stored) == 3 * len(adapter)


def test_a_file_made_from_the_documented_layout_opens():
    tensors = {
        f"{prefix}{KEY}.lora_{side}.weight": np.full(shape, value, np.float32)
        for value, prefix in enumerate(["", "exp_avg/", "exp_avg_sq/"])
        for side, shape in {"A": (1, 2), "B": (3, 1)}.items()
    }
    model = {"base_model": "m", "base_fingerprint": "f", "rank": 1, "alpha": 2, "rslora": False}
    state = json.dumps(model | {"step": 4, "run": {}})
    covered = state.encode() + b"".join(
        f"{name}{list(values.shape)}".encode() + values.tobytes()
        for name, values in sorted(tensors.items())
    )
    metadata = {"tunetab_checkpoint": "1", "state": state, "crc32": f"{zlib.crc32(covered):08x}"}
    read = Checkpoint.from_bytes(safetensors.numpy.save(tensors, metadata))
    assert (read.step, read.adapter.scale) == (4, 2)
    assert read.second_moments[PATH][1].tolist() == [[2], [2], [2]]


def test_every_flipped_byte_and_every_cut_is_detected(checkpoint):
    data = checkpoint.to_bytes()
    for place in range(len(data)):
        flipped = data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]
        for damaged in (flipped, data[:place]):
            with pytest.raises(DamagedCheckpointError):
                Checkpoint.from_bytes(damaged)


def test_a_newer_version_is_not_taken_for_damage():
    data = safetensors.numpy.save({"x": np.zeros(1, np.int8)}, {"tunetab_checkpoint": "2"})
    with pytest.raises(TunetabError, match=r"version 2.*Update Tunetab") as refusal:
        Checkpoint.from_bytes(data)
    assert not isinstance(refusal.value, DamagedCheckpointError)


def test_non_finite_state_is_never_written(checkpoint):
    checkpoint.second_moments[PATH][0][0, 0] = np.inf
    with pytest.raises(TunetabError, match=r"exp_avg_sq.*up_proj"):
        checkpoint.to_bytes()


def test_moments_must_match_the_adapter(checkpoint):
    with pytest.raises(TunetabError, match="does not match"):
        dataclasses.replace(checkpoint, first_moments={})
