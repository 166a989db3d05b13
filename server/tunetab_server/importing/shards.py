"""Writes a stream of tensors into content-addressed shards."""

import errno
import hashlib
import os
import shutil
from contextlib import closing
from pathlib import Path

from tunetab.formats.manifest import Blob, TensorEntry
from tunetab.progress import OnProgress
from tunetab_server.importing.tensors import TensorSource

SHARD_BYTES = 32 << 20
ALIGNMENT = 16


def write_shards(
    source: TensorSource, folder: Path, *, shard_bytes: int, on_progress: OnProgress
) -> tuple[list[Blob], dict[str, TensorEntry]]:
    """Leaves each shard in `folder` under its SHA-256.

    The layout is fixed first and each piece goes to its place, so the same weights give the same
    shards however their checkpoint was ordered or split.
    """
    tensors = {}
    end = 0
    for name, spec in source.specs.items():
        tensors[name] = TensorEntry(spec.dtype, spec.shape, end, spec.column_blocks)
        end += spec.size + -spec.size % ALIGNMENT
    if end > (free := shutil.disk_usage(folder).free):
        raise OSError(errno.ENOSPC, f"it needs {end / 1e6:,.1f} MB and {free / 1e6:,.1f} are free")

    paths: list[Path] = []
    for start in range(0, end, shard_bytes):
        paths.append(folder / f"shard-{len(paths)}")
        with paths[-1].open("wb") as file:
            file.truncate(min(shard_bytes, end - start))

    written = dict.fromkeys(tensors, 0)
    done, total = 0, sum(entry.size for entry in tensors.values())
    on_progress(done, total)
    with closing(source.pieces()) as pieces:
        for name, piece in pieces:
            position, rest = tensors[name].offset + written[name], memoryview(piece)
            while rest:
                index, within = divmod(position, shard_bytes)
                with paths[index].open("r+b") as file:
                    file.seek(within)
                    count = file.write(rest[: shard_bytes - within])
                position, rest = position + count, rest[count:]
            written[name] += len(piece)
            done += len(piece)
            on_progress(done, total)
    for name, entry in tensors.items():
        if written[name] != entry.size:
            raise AssertionError(f"{name}: the source gave {written[name]} of {entry.size} bytes")
    return [seal(path) for path in paths], tensors


def seal(path: Path) -> Blob:
    """Flushes a finished file to the disk and renames it to its SHA-256."""
    with path.open("r+b") as file:
        blob = Blob(hashlib.file_digest(file, "sha256").hexdigest(), path.stat().st_size)
        os.fsync(file.fileno())
    path.replace(path.with_name(blob.sha256))
    return blob
