import json

import numpy as np
import peft
import pytest
import torch
import transformers
from gguf import GGMLQuantizationType as Type

from gguf_files import convert
from tiny_runs import ROWS, jsonl
from tunetab.errors import TunetabError
from tunetab.formats.quantization.settings import Quantization
from tunetab_server.catalog import Catalog
from tunetab_server.cli import main
from tunetab_server.importing.locate import locate


@pytest.fixture
def tunetab(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data.jsonl").write_bytes(jsonl(ROWS))

    def run(line, *more):
        capsys.readouterr()
        assert main([*line.split(), *map(str, more)]) == 0
        return capsys.readouterr().out

    return run


def test_data_gives_the_ids_and_labels_of_the_folder(tunetab, checkpoint, draft, path):
    draft.write(path)
    expected = tunetab("data data.jsonl --json --model", checkpoint("llama"))
    assert "input_ids" in expected
    assert tunetab("data data.jsonl --json --model model.gguf") == expected


def test_an_adapter_trained_on_the_file_fits_the_original(tunetab, checkpoint, path, tmp_path):
    convert(
        checkpoint("llama3"), matrix_type=lambda name: Type.Q8_0, unpacked=tmp_path / "hf"
    ).write(path)
    train = "train --model model.gguf --data data.jsonl --out run"
    tunetab(train, "--set", "train.steps=3", "--set", "train.lr=0.02")
    settings = json.loads((tmp_path / "run/adapter/adapter_config.json").read_text())
    assert settings["base_model_name_or_path"] == str(path)

    generate = "generate --model model.gguf --adapter run/adapter --raw --prompt hello --json"
    result = json.loads(tunetab(generate, "--set", "temperature=0", "--set", "n_predict=4"))
    prompt = transformers.AutoTokenizer.from_pretrained("hf")("hello").input_ids
    model = peft.PeftModel.from_pretrained(
        transformers.AutoModelForCausalLM.from_pretrained("hf"), "run/adapter"
    )

    def continuation():
        ids = torch.tensor([prompt + result["token_ids"]])
        return model(ids).logits[0, len(prompt) - 1 : -1].argmax(-1).tolist()

    assert continuation() == result["token_ids"]
    with model.disable_adapter():
        assert continuation() != result["token_ids"]


def test_the_page_is_offered_a_file_and_can_name_no_other(draft, store, path):
    other = draft.write(path.with_stem("other"))
    catalog = Catalog(store, [locate(draft.write(path))])
    listed = catalog.list()[0]
    assert (listed.name, listed.imported) == (str(path), False)
    quiet = dict.fromkeys(("on_progress", "on_quantizing"), lambda done, total: None)
    assert "tokenizer.json" in catalog.open(str(path), Quantization(), **quiet).manifest.files
    assert catalog.list()[0].imported
    with pytest.raises(TunetabError, match="not a Hugging Face model id"):
        catalog.open(str(other), Quantization(), **quiet)


def test_a_file_is_known_by_its_content_or_its_name(draft, store, tmp_path):
    blob = draft.write(tmp_path / "sha256-0123")
    link = tmp_path / "Model.GGUF"
    link.symlink_to(blob)
    by_content, by_name = store.open(blob).manifest, store.open(link).manifest
    assert by_content.fingerprint == by_name.fingerprint
    assert by_name.name == str(link)
    with pytest.raises(TunetabError, match=r"There is no file .*absent\.gguf"):
        store.open("models/absent.gguf")
    with pytest.raises(TunetabError, match="holds GGUF files"):
        store.open(tmp_path)


def test_a_replaced_file_is_imported_again(draft, store, path):
    before = store.open(draft.write(path)).manifest
    draft.tensors["output_norm.weight"] = Type.F32, np.ones(64, np.float32)
    assert store.open(draft.write(path)).manifest.fingerprint != before.fingerprint
