"""A run's adapter as a zip that PEFT loads once it is unpacked."""

import io
import json
import re
import zipfile
from collections.abc import Mapping
from pathlib import PurePosixPath

from tunetab.formats.checkpoint import Checkpoint
from tunetab.formats.peft import write_peft
from tunetab.tab.commands import Command
from tunetab.tab.events import Event, File
from tunetab.tab.run_record import RunRecord
from tunetab.tab.run_store import StoredRun
from tunetab.tab.view import View


class DownloadAdapter(Command):
    pass


class Export(Event):
    run: str | None
    step: int
    usage: str


class ExportView(View):
    name = "export"
    commands = DownloadAdapter

    _params: Mapping[str, str] = {}

    async def enter(self, params: Mapping[str, str]) -> None:
        self._params = params

    async def update(self) -> None:
        stored, step = self.shell.runs.locate(self._params)
        run_id, code = (stored.id, usage(stored.record)) if stored else (None, "")
        self.shell.show(Export(run_id, step, code))

    async def handle(self, command: DownloadAdapter, attachment: bytes) -> None:
        stored, step = self.shell.runs.locate(self._params)
        if stored is not None:
            await self.area.start(lambda: self._pack(stored, step))

    async def _pack(self, stored: StoredRun, step: int) -> None:
        self.area.begin("Packing the adapter")
        checkpoint = await stored.checkpoint(self.area, step)
        folder = folder_name(stored.record)
        self.shell.emit(File(f"{folder}.zip"), zip_adapter(checkpoint, folder=folder))


def folder_name(record: RunRecord) -> str:
    """Safe as a file name everywhere, whatever the data file was called."""
    stem = re.sub(r"\W+", "-", PurePosixPath(record.data_name).stem.lower()).strip("-")
    return f"{stem[:60]}-adapter".lstrip("-")


def usage(record: RunRecord) -> str:
    # A JSON string is also a Python one, so no name can end its quotes.
    model, folder = (
        json.dumps(name, ensure_ascii=False) for name in (record.model_name, folder_name(record))
    )
    return (
        "from peft import PeftModel\n"
        "from transformers import AutoModelForCausalLM\n\n"
        f"base = AutoModelForCausalLM.from_pretrained({model})\n"
        f"model = PeftModel.from_pretrained(base, {folder})"
    )


def zip_adapter(checkpoint: Checkpoint, *, folder: str) -> bytes:
    files = write_peft(
        checkpoint.adapter, base_model=checkpoint.base_model, nested=checkpoint.base_nested
    )
    packed = io.BytesIO()
    # Stored, not deflated: floats hardly compress.
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in files.items():
            archive.writestr(f"{folder}/{name}", data)
    return packed.getvalue()
