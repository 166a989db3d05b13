"""A training checkpoint: one safetensors file with the adapter, AdamW's moments and run state."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import msgspec
import numpy as np

from tunetab.errors import TunetabError
from tunetab.formats.peft import (
    LoraWeights,
    Matrix,
    Pairs,
    pairs_to_tensors,
    require_finite,
    tensors_to_pairs,
)
from tunetab.formats.safetensors import read_header, read_tensors, write_tensors
from tunetab.formats.versions import require_version

FORMAT_VERSION = 1

_VERSION_KEY = "tunetab_checkpoint"
# Tensor names are PEFT's, after a prefix: none for the weights, then each moment, then the EMA.
_PREFIXES = ("", "exp_avg", "exp_avg_sq", "ema")


class DamagedCheckpointError(TunetabError):
    """The bytes are not what was written. An earlier checkpoint may still be good."""


class _State(msgspec.Struct):
    base_model: str
    base_fingerprint: str
    step: int
    rank: int
    alpha: float
    rslora: bool
    run: dict[str, Any]
    base_nested: bool = False


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    base_model: str
    base_fingerprint: str
    base_nested: bool = False  # for write_peft
    step: int
    adapter: LoraWeights
    first_moments: Pairs  # keyed and shaped as adapter.pairs
    second_moments: Pairs
    average: Pairs | None = None  # the adapter's moving average, if the run keeps one
    run: dict[str, Any] = field(default_factory=dict)  # the run loop's state, as JSON values

    def __post_init__(self) -> None:
        for state in (self.first_moments, self.second_moments, self.result.pairs):
            if _shapes(state) != _shapes(self.adapter.pairs):
                raise TunetabError("The checkpoint's optimiser state does not match its adapter.")

    @property
    def result(self) -> LoraWeights:
        """What chat and exports use."""
        return replace(self.adapter, pairs=self.average) if self.average else self.adapter

    def to_bytes(self) -> bytes:
        groups = (self.adapter.pairs, self.first_moments, self.second_moments, self.average or {})
        tensors = {
            f"{prefix}/{key}".lstrip("/"): np.ascontiguousarray(matrix, np.float32)
            for prefix, pairs in zip(_PREFIXES, groups, strict=True)
            for key, matrix in pairs_to_tensors(pairs).items()
        }
        require_finite(tensors)
        state = _State(
            base_model=self.base_model,
            base_fingerprint=self.base_fingerprint,
            base_nested=self.base_nested,
            step=self.step,
            rank=self.adapter.rank,
            alpha=self.adapter.alpha,
            rslora=self.adapter.rslora,
            run=self.run,
        )
        text = msgspec.json.encode(state).decode()
        metadata = {_VERSION_KEY: str(FORMAT_VERSION), "state": text, "crc32": _crc(text, tensors)}
        return write_tensors(tensors, metadata)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        _check_version(data)
        try:
            tensors, metadata = read_tensors(data, name="The checkpoint")
        except TunetabError as error:
            raise DamagedCheckpointError(str(error)) from error
        if metadata.get("crc32") != _crc(metadata.get("state", ""), tensors):
            raise DamagedCheckpointError("The checkpoint is damaged: its checksum does not match.")

        state = msgspec.json.decode(metadata["state"], type=_State)
        groups: dict[str, dict[str, Matrix]] = {prefix: {} for prefix in _PREFIXES}
        for name, matrix in tensors.items():
            prefix, _, key = name.rpartition("/")
            groups[prefix][key] = matrix
        pairs, first_moments, second_moments, average = map(tensors_to_pairs, groups.values())
        return cls(
            base_model=state.base_model,
            base_fingerprint=state.base_fingerprint,
            base_nested=state.base_nested,
            step=state.step,
            adapter=LoraWeights(
                rank=state.rank, alpha=state.alpha, rslora=state.rslora, pairs=pairs
            ),
            first_moments=first_moments,
            second_moments=second_moments,
            average=average or None,
            run=state.run,
        )


def _check_version(data: bytes) -> None:
    """Comes before all else, since a later version may store and check its tensors otherwise."""
    try:
        version = read_header(data, name="The checkpoint").metadata.get(_VERSION_KEY, "")
    except TunetabError as error:
        raise DamagedCheckpointError(str(error)) from error
    if version.isdecimal() and int(version) > FORMAT_VERSION:
        require_version(int(version), FORMAT_VERSION, subject="The checkpoint")
    if version != str(FORMAT_VERSION):
        raise DamagedCheckpointError("The file is damaged or is not a Tunetab checkpoint.")


def _shapes(pairs: Pairs) -> dict[str, list[tuple[int, ...]]]:
    return {path: [matrix.shape for matrix in pair] for path, pair in pairs.items()}


def _crc(state: str, tensors: Mapping[str, Matrix]) -> str:
    # This guards against accidents only, and CRC-32 is much quicker than SHA-256 in wasm.
    crc = zlib.crc32(state.encode())
    for name, matrix in sorted(tensors.items()):
        crc = zlib.crc32(matrix.data, zlib.crc32(f"{name}{list(matrix.shape)}".encode(), crc))
    return f"{crc:08x}"
