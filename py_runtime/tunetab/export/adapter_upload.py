"""An adapter that was made elsewhere, from the files in which a user hands it over."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import PurePosixPath

from tunetab.errors import TunetabError
from tunetab.formats.gguf_header import MAGIC
from tunetab.formats.peft import CONFIG_FILE, WEIGHTS_FILE, LoraWeights, read_peft
from tunetab.generation.adapters import read_gguf_adapter
from tunetab.models.config import ModelConfig
from tunetab.models.lora import check_lora

MAX_UNPACKED_BYTES = 1 << 30


def adapter_files(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """One GGUF file, or the two of PEFT, out of loose files or a zip with them in any folder."""
    for name, data in files.items():
        if name.lower().endswith(".zip"):
            return _unpack(name, data)
    return {PurePosixPath(name).name: files[name] for name in _choose(list(files))}


def _choose(names: list[str]) -> list[str]:
    """The outermost adapter: a trainer's folder also has one in each of its checkpoints."""
    paths = [PurePosixPath(name) for name in names]
    peft = [path for path in paths if path.name in (CONFIG_FILE, WEIGHTS_FILE)]
    # macOS adds a hidden twin of each file to a zip.
    gguf = [path for path in paths if path.suffix.lower() == ".gguf" and path.name[0] != "."]
    if not peft and not gguf:
        raise TunetabError(
            f"Choose an adapter's {CONFIG_FILE} together with its {WEIGHTS_FILE}, a zip that "
            "holds them, or a LoRA in a .gguf file."
        )
    depth = min(len(path.parts) for path in peft or gguf)
    chosen = [path for path in peft or gguf if len(path.parts) == depth]
    if len(places := sorted({str(path.parent if peft else path) for path in chosen})) > 1:
        raise TunetabError(f"There are several adapters: {', '.join(places)}. Choose one of them.")
    return [name for name, path in zip(names, paths, strict=True) if path in chosen]


def _unpack(name: str, data: bytes) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            chosen = _choose(archive.namelist())
            if sum(archive.getinfo(each).file_size for each in chosen) > MAX_UNPACKED_BYTES:
                raise TunetabError(f"{name} unpacks to more than 1 GiB, too much for an adapter.")
            return {PurePosixPath(each).name: archive.read(each) for each in chosen}
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError) as error:
        raise TunetabError(f"{name} cannot be unpacked: {error}") from error


def read_uploaded_adapter(files: Mapping[str, bytes], config: ModelConfig) -> LoraWeights:
    """Refuses one that does not fit the model in every module."""
    chosen = adapter_files(files)
    for name, data in chosen.items():
        if data.startswith(MAGIC) or name.lower().endswith(".gguf"):
            return read_gguf_adapter(data, config, name=name)
    weights = read_peft(chosen)
    check_lora(config, weights)
    return weights
