"""A run's adapter as a zip that PEFT loads once it is unpacked."""

import io
import json
import re
import zipfile
from pathlib import PurePosixPath

from tunetab.errors import TunetabError
from tunetab.formats.checkpoint import Checkpoint
from tunetab.formats.peft import write_peft
from tunetab.tab.areas import Area
from tunetab.tab.run_store import RunRecord, StoredRun
from tunetab.training.saves import load_newest


async def newest_checkpoint(stored: StoredRun, area: Area) -> Checkpoint:
    checkpoint, warnings = await load_newest(stored)
    if checkpoint is None:
        raise TunetabError("This run has no checkpoint in the browser's storage.")
    if warnings:
        area.notify("warning", f"{warnings[0]} Using step {checkpoint.step:,} instead.")
    return checkpoint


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
