"""The decoder's tensors out of a safetensors checkpoint, in one file or in several."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, replace

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats import safetensors
from tunetab.formats.manifest import WeightType
from tunetab.formats.names import text_only_name
from tunetab_server.importing.origin import ModelFiles, read_json, refuse_gguf_folder
from tunetab_server.importing.tensors import PIECE_BYTES, TensorSpec

SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
PICKLE_SUFFIXES = (".bin", ".pt", ".pth", ".ckpt")
WEIGHT_TYPES: dict[str, WeightType] = {"F32": "f32", "F16": "f16", "BF16": "bf16"}
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
HEAD_SAMPLE_VALUES = 1 << 16


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


@dataclass(frozen=True, order=True)
class _Place:
    file: str
    start: int
    end: int
    dtype: str
    shape: tuple[int, ...]


class SafetensorsSource:
    """Checks every name, type and shape from the headers, before any weight is read.

    Tensors outside `shapes`, such as a vision tower's, are never read.
    """

    def __init__(self, files: ModelFiles, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self._files = files
        stored: dict[str, _Place] = {}
        for file in weight_files(files):
            header = read_file_header(files, file)
            for published, info in header.tensors.items():
                key = text_only_name(published)
                if key in stored:
                    twice = "under two names" if stored[key].file == file else "in two of its files"
                    raise TunetabError(f"{files.name} has {key} {twice}.")
                start, end = (header.data_start + offset for offset in info.data_offsets)
                stored[key] = _Place(file, start, end, info.dtype, info.shape)

        self.specs: dict[str, TensorSpec] = {}
        self._places: dict[str, _Place] = {}
        for name, shape in shapes.items():
            # A checkpoint saved without its head class has no "model." before its names.
            place = stored.get(name) or stored.get(name.removeprefix("model."))
            if place is None:
                raise TunetabError(f"{files.name} lacks {name}, which its config.json calls for.")
            safetensors.require_float(name, place.dtype, name=files.name)
            if ".experts." in name and len(place.shape) == 3:  # we stack them as one matrix
                place = replace(place, shape=(place.shape[0] * place.shape[1], place.shape[2]))
            if place.shape != shape:
                raise TunetabError(
                    f"{name} of {files.name} has shape {list(place.shape)}, "
                    f"and its config.json calls for {list(shape)}."
                )
            self._places[name] = place
            dtype = "f32" if len(shape) != 2 else WEIGHT_TYPES[place.dtype]
            self.specs[name] = TensorSpec(dtype, shape)
        if HEAD in stored and HEAD not in shapes:
            self._require_tied(stored[HEAD], self._places[EMBEDDING])

    def _require_tied(self, head: _Place, embedding: _Place) -> None:
        """Some tied models store the table twice. A head trained apart differs in every row."""
        safetensors.require_float(HEAD, head.dtype, name=self._files.name)
        if self._sample(head) != self._sample(embedding):
            raise TunetabError(
                f"The config.json of {self._files.name} ties {HEAD} to the embedding, but the "
                "checkpoint holds a different one. Set tie_word_embeddings to false to use it."
            )

    def _sample(self, place: _Place) -> bytes:
        size = HEAD_SAMPLE_VALUES * safetensors.FLOAT_BYTES[place.dtype]
        with self._files.open(place.file) as file:
            file.seek(place.start)
            raw = file.read(min(size, place.end - place.start))
        return safetensors.decode_floats(raw, place.dtype).tobytes()

    def pieces(self) -> Generator[tuple[str, bytes]]:
        by_file: dict[str, list[str]] = {}
        for name in sorted(self._places, key=self._places.__getitem__):
            by_file.setdefault(self._places[name].file, []).append(name)
        for file_name, names in by_file.items():
            with self._files.open(file_name) as file:
                for name in names:
                    place = self._places[name]
                    row_bytes = place.shape[-1] * safetensors.FLOAT_BYTES[place.dtype]
                    step = max(1, PIECE_BYTES // row_bytes) * row_bytes
                    file.seek(place.start)
                    for start in range(place.start, place.end, step):
                        wanted = min(step, place.end - start)
                        rows = file.read(wanted)
                        if len(rows) != wanted:
                            raise TunetabError(f"{file_name} of {self._files.name} ends early.")
                        if len(place.shape) != 2:
                            rows = safetensors.decode_floats(rows, place.dtype).tobytes()
                        yield name, rows


def weight_files(files: ModelFiles) -> list[str]:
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
    refuse_gguf_folder(files)
    if any(name.endswith(PICKLE_SUFFIXES) for name in files.names):
        raise TunetabError(
            f"{files.name} has no {SINGLE_FILE}, only pickled weights. Tunetab does not open "
            "those, because a pickle can run code. Save the model as safetensors."
        )
    raise TunetabError(f"{files.name} has no weights: neither {SINGLE_FILE} nor {INDEX_FILE}.")


def read_file_header(files: ModelFiles, name: str) -> safetensors.Header:
    label, size = f"{name} of {files.name}", files.size(name)
    with files.open(name) as file:
        start = file.read(safetensors.LENGTH_BYTES)
        rest = file.read(safetensors.header_size(start, file_size=size, name=label) - len(start))
    return safetensors.read_header(start + rest, file_size=size, name=label)
