"""Adapters as users hand them to the page."""

import io
import zipfile

import numpy as np
import pytest

from gguf_files import lora_draft
from tunetab.errors import TunetabError
from tunetab.export.adapter_upload import read_uploaded_adapter
from tunetab.formats.peft import write_peft
from tunetab.models.config import read_config


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return {"Adapter.ZIP": packed.getvalue()}


def under(folder, files):
    return {f"{folder}/{name}": data for name, data in files.items()}


def read(model, files):
    return read_uploaded_adapter(files, read_config(model.source.manifest.config))


def test_every_way_of_handing_it_over_gives_the_same_adapter(tuned, tmp_path):
    model = tuned("qwen3.5")
    plain = write_peft(model.adapter, base_model="base")
    earlier = write_peft(model.with_adapter(alpha=1).adapter, base_model="base")
    gguf = (
        lora_draft(model.adapter, model.source.manifest.config).write(tmp_path / "a").read_bytes()
    )
    for files in [
        plain | {"README.md": b""},
        write_peft(model.adapter, base_model="base", nested=True),  # with language_model
        zipped(under("out/checkpoint-5", earlier) | under("out", plain)),
        {"lora.GGUF": gguf},
        zipped({"lora.gguf": gguf, "._lora.gguf": b""}),
    ]:
        found = read(model, files)
        assert found.scale == model.adapter.scale
        np.testing.assert_equal(found.pairs, model.adapter.pairs)


def test_what_is_ambiguous_or_does_not_fit_is_refused(tuned):
    model = tuned("qwen3.5")
    plain = write_peft(model.adapter, base_model="base")
    for files, message in [
        (write_peft(tuned("llama").adapter, base_model="base"), "for another model"),
        (zipped(under("a", plain) | under("b", plain)), "several adapters: a, b"),
        ({"adapter_config.json": plain["adapter_config.json"], "adapter_model.bin": b""}, "pickle"),
        ({"rows.jsonl": b""}, "Choose an adapter's"),
        ({"adapter.zip": b"PK"}, "cannot be unpacked"),
    ]:
        with pytest.raises(TunetabError, match=message):
            read(model, files)
