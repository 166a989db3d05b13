"""The files that a Hugging Face folder would have, made from a GGUF file."""

import io
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import msgspec

from tunetab.gguf.config import make_config
from tunetab.gguf.tokenizer import make_text_files
from tunetab_server.importing.gguf.header import read_header
from tunetab_server.importing.gguf.tensors import GgufSource, read_floats
from tunetab_server.importing.origin import CONFIG_FILE


class GgufFiles:
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self.revision = None
        self._header = read_header(path)
        self._config = make_config(self._header, read_floats)

    @cached_property
    def _contents(self) -> dict[str, bytes]:
        """A large tokenizer takes seconds to build, and planning the weights does not need it."""
        return make_text_files(self._header) | {CONFIG_FILE: msgspec.json.encode(self._config)}

    @property
    def names(self) -> frozenset[str]:
        return frozenset(self._contents)

    def size(self, name: str) -> int:
        return len(self._contents[name])

    def open(self, name: str) -> BinaryIO:
        return io.BytesIO(self._contents[name])

    def tensors(self, shapes: Mapping[str, tuple[int, ...]]) -> GgufSource:
        return GgufSource(self._header, self._config, shapes)
