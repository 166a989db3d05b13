"""The decoder's tensors out of a safetensors checkpoint, in one file or in several."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats import safetensors
from tunetab.formats.manifest import WeightType
from tunetab_server.importing.origin import ModelFiles, read_json
from tunetab_server.importing.tensors import PIECE_BYTES, TensorSpec

SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
PICKLE_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt")
WEIGHT_TYPES: dict[str, WeightType] = {"F32": "f32", "F16": "f16", "BF16": "bf16"}


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


@dataclass(frozen=True, order=True)
class _Place:
    file: str
    start: int
    end: int
    dtype: str


class SafetensorsSource:
    """Checks every name, type and shape from the headers, before any weight is read."""

    def __init__(self, files: ModelFiles, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self._files = files
        stored = {
            key: (file, header)
            for file in _weight_files(files)
            for header in [_read_header(files, file)]
            for key in header.tensors
        }
        self.specs: dict[str, TensorSpec] = {}
        self._places: dict[str, _Place] = {}
        for name, shape in shapes.items():
            # A checkpoint saved without its head class has no "model." before its names.
            key = name if name in stored else name.removeprefix("model.")
            if key not in stored:
                raise TunetabError(f"{files.name} lacks {name}, which its config.json calls for.")
            file, header = stored[key]
            info = header.tensors[key]
            safetensors.require_float(key, info, name=files.name)
            if info.shape != shape:
                raise TunetabError(
                    f"{name} of {files.name} has shape {list(info.shape)}, "
                    f"and its config.json calls for {list(shape)}."
                )
            start, end = (header.data_start + offset for offset in info.data_offsets)
            self._places[name] = _Place(file, start, end, info.dtype)
            dtype = "f32" if len(shape) == 1 else WEIGHT_TYPES[info.dtype]
            self.specs[name] = TensorSpec(dtype, shape)

    def pieces(self) -> Generator[tuple[str, bytes]]:
        by_file: dict[str, list[str]] = {}
        for name in sorted(self._places, key=self._places.__getitem__):
            by_file.setdefault(self._places[name].file, []).append(name)
        for file_name, names in by_file.items():
            with self._files.open(file_name) as file:
                for name in names:
                    place, shape = self._places[name], self.specs[name].shape
                    row_bytes = shape[-1] * safetensors.FLOAT_BYTES[place.dtype]
                    step = max(1, PIECE_BYTES // row_bytes) * row_bytes
                    file.seek(place.start)
                    for start in range(place.start, place.end, step):
                        wanted = min(step, place.end - start)
                        rows = file.read(wanted)
                        if len(rows) != wanted:
                            raise TunetabError(f"{file_name} of {self._files.name} ends early.")
                        if len(shape) == 1:
                            rows = safetensors.decode_floats(rows, place.dtype).tobytes()
                        yield name, rows


def _weight_files(files: ModelFiles) -> list[str]:
    # The single file wins over an index, as it does in transformers.
    if SINGLE_FILE in files.names:
        return [SINGLE_FILE]
    if INDEX_FILE in files.names:
        listed = sorted(set(read_json(files, INDEX_FILE, _Index).weight_map.values()))
        for name in listed:
            if name not in files.names or ".safetensors" not in name:
                raise TunetabError(
                    f"{INDEX_FILE} of {files.name} lists {name!r}, "
                    "which is not one of its safetensors files."
                )
        return listed
    if any(name.endswith(PICKLE_SUFFIXES) for name in files.names):
        raise TunetabError(
            f"{files.name} has no {SINGLE_FILE}, only pickled weights. Tunetab does not open "
            "those, because a pickle can run code. Save the model as safetensors."
        )
    raise TunetabError(f"{files.name} has no weights: neither {SINGLE_FILE} nor {INDEX_FILE}.")


def _read_header(files: ModelFiles, name: str) -> safetensors.Header:
    label, size = f"{name} of {files.name}", files.size(name)
    with files.open(name) as file:
        start = file.read(safetensors.LENGTH_BYTES)
        rest = file.read(safetensors.header_size(start, file_size=size, name=label) - len(start))
    return safetensors.read_header(start + rest, file_size=size, name=label)
