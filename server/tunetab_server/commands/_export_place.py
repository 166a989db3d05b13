"""Where `tunetab export` puts each file: in a folder, or beside a GGUF file."""

import os
from contextlib import AbstractContextManager
from pathlib import Path

from tunetab.errors import TunetabError
from tunetab.export.card import CARD_FILE
from tunetab.export.chat_files import TEMPLATE_FILE
from tunetab.export.checksums import CHECKSUMS_FILE
from tunetab.export.modelfile import MODELFILE
from tunetab.export.request import Format
from tunetab_server.paths import expand_home
from tunetab_server.staging import new_files, new_folder, refuse_existing, refuse_filled

_GGUF_NAMES: dict[Format, str] = {"gguf": "model.gguf", "gguf-lora": "adapter.gguf"}


class ExportPlace:
    """Refuses a place that is taken as soon as it is made, and again before files move there."""

    def __init__(self, typed: str, kind: Format) -> None:
        if not typed or not typed.isprintable() or "\\" in Path(typed).name:
            raise TunetabError(f"--out cannot be {typed!r}.")
        path = expand_home(typed)
        self._renamed: dict[str, str] = {}
        self._in_folder = kind not in _GGUF_NAMES or path.is_dir() or typed[-1] in ("/", os.sep)
        if self._in_folder:
            self.folder = path
            refuse_filled(path)
            # What a program is given to load, and what the export calls itself.
            self.target = path / _GGUF_NAMES.get(kind, "")
            self.name = _GGUF_NAMES.get(kind) or path.resolve().name
            return
        if path.name in (MODELFILE, CHECKSUMS_FILE, CARD_FILE, TEMPLATE_FILE):
            raise TunetabError(f"--out names the GGUF file, so it cannot be {path.name}.")
        self.folder, self.target, self.name = path.parent, path, path.name
        # Several GGUF files may share a folder, so what goes with one is named after it.
        stem = path.name.removesuffix(".gguf")
        others = [CHECKSUMS_FILE, CARD_FILE]
        if kind == "gguf-lora":
            others.append(TEMPLATE_FILE)
        elif os.path.lexists(path.with_name(MODELFILE)):
            others.append(MODELFILE)
        self._renamed = {name: f"{stem}.{name}" for name in others}
        refuse_existing([path, *map(path.with_name, self._renamed.values())])

    def rename(self, name: str) -> str:
        return self._renamed.get(name, name)

    def writing(self, size: int) -> AbstractContextManager[Path]:
        if self._in_folder:
            return new_folder(self.folder, size=size)
        return new_files(self.target, size=size)
