"""Reads an adapter from the disk, in any of its forms."""

from pathlib import Path

from tunetab.errors import TunetabError
from tunetab.formats.checkpoint import Checkpoint
from tunetab.formats.peft import CONFIG_FILE, WEIGHTS_FILE, LoraWeights, read_peft
from tunetab.generation.adapters import read_gguf_adapter
from tunetab.models.config import ModelConfig
from tunetab.models.lora import check_lora
from tunetab_server.importing.gguf.origin import is_gguf
from tunetab_server.paths import expand_home, read_file


def read_adapter(path: Path) -> LoraWeights:
    """From a PEFT folder, or from a run's checkpoint file."""
    path = expand_home(path)
    if not path.exists():
        raise TunetabError(f"The adapter {path} does not exist.")
    if path.name in (CONFIG_FILE, WEIGHTS_FILE):
        path = path.parent
    try:
        if not path.is_dir():
            return Checkpoint.from_bytes(path.read_bytes()).result
        if not (path / CONFIG_FILE).exists() and (path / "adapter" / CONFIG_FILE).exists():
            raise TunetabError(f"This is a run's folder. Its adapter is {path / 'adapter'}.")
        files = (path / CONFIG_FILE, path / WEIGHTS_FILE)
        return read_peft({file.name: file.read_bytes() for file in files if file.exists()})
    except TunetabError as error:
        raise TunetabError(f"{path}: {error}") from error


def read_adapter_for(path: Path, config: ModelConfig) -> LoraWeights:
    """Also from a LoRA GGUF file. Refuses an adapter for another model."""
    if is_gguf(expand_home(path)):
        return read_gguf_adapter(read_file(path, what="adapter"), config, name=str(path))
    weights = read_adapter(path)
    check_lora(config, weights)
    return weights
