"""One import, from a model's files to a manifest and its blobs."""

from pathlib import Path
from typing import Any

from tunetab.errors import TunetabError
from tunetab.formats.manifest import Blob, Manifest, TensorEntry
from tunetab.models.config import read_config
from tunetab.progress import OnProgress
from tunetab_server.importing.origin import (
    CONFIG_FILE,
    TEXT_FILES,
    ModelFiles,
    read_json,
    read_small_file,
    refuse_gguf_folder,
)
from tunetab_server.importing.safetensors_source import SafetensorsSource
from tunetab_server.importing.shards import seal, write_shards
from tunetab_server.importing.tensors import HoldsTensors, TensorSource
from tunetab_server.paths import without_paths


def import_model(
    files: ModelFiles, folder: Path, *, weights: bool, shard_bytes: int, on_progress: OnProgress
) -> Manifest:
    """Leaves every blob of the manifest in `folder`. Whatever can be refused is refused first."""
    config: dict[str, Any] = {}
    if CONFIG_FILE in files.names:
        config = read_json(files, CONFIG_FILE, dict[str, Any])
    elif weights and "adapter_config.json" in files.names:
        raise TunetabError(f"{files.name} is an adapter. Name its base model instead.")
    else:
        refuse_gguf_folder(files)
        if weights:
            raise TunetabError(f"{files.name} is not a model: it has no {CONFIG_FILE}.")
    source = open_tensors(files, read_config(config).weight_shapes()) if weights else None

    text_files = {}
    for name in TEXT_FILES:
        if name in files.names:
            (folder / name).write_bytes(read_small_file(files, name))
            text_files[name] = seal(folder / name)
    shards: list[Blob] = []
    tensors: dict[str, TensorEntry] = {}
    if source is not None:
        shards, tensors = write_shards(
            source, folder, shard_bytes=shard_bytes, on_progress=on_progress
        )
    return Manifest(
        name=files.name,
        revision=files.revision,
        config=without_paths(config),
        files=text_files,
        shards=shards,
        tensors=tensors,
    )


def open_tensors(files: ModelFiles, shapes: dict[str, tuple[int, ...]]) -> TensorSource:
    if isinstance(files, HoldsTensors):
        return files.tensors(shapes)
    return SafetensorsSource(files, shapes)
