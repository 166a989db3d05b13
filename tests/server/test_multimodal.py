"""Checkpoints and adapters of multimodal classes, of which Tunetab takes the text model."""

import json

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from dequantized import stored_tensors
from multimodal import MULTIMODAL_FAMILIES, QWEN_WEIGHTS_FILE, save_tiny_multimodal
from tunetab.errors import TunetabError
from tunetab.formats.peft import WEIGHTS_FILE, read_peft
from tunetab.models.config import read_config
from tunetab.models.lora import check_lora


def load_whole(folder):
    return transformers.AutoModelForImageTextToText.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )


@pytest.mark.parametrize(
    ("family", "tied"), [*((family, True) for family in MULTIMODAL_FAMILIES), ("qwen3.5", False)]
)
def test_the_import_holds_the_text_model_that_transformers_loads(store, tmp_path, family, tied):
    folder = save_tiny_multimodal(tmp_path, family, tie_word_embeddings=tied)
    model, loading = load_whole(folder)
    assert not loading["missing_keys"]
    expected = model.model.language_model.state_dict(prefix="model.")
    if not tied:
        expected["lm_head.weight"] = model.lm_head.weight.detach()

    tensors = stored_tensors(store.open(folder))

    assert tensors.keys() == expected.keys()
    for name, values in tensors.items():
        np.testing.assert_array_equal(values, expected[name].numpy())


def test_the_tiny_qwen_has_the_published_layout(tmp_path):
    folder = save_tiny_multimodal(tmp_path)
    assert [path.name for path in folder.glob("*.safetensors")] == [QWEN_WEIGHTS_FILE]
    tensors = load_file(folder / QWEN_WEIGHTS_FILE)
    parts = {name.removeprefix("model.").partition(".")[0] for name in tensors}
    assert parts == {"language_model", "visual", "mtp"}
    assert {x.dtype for x in tensors.values()} == {torch.bfloat16, torch.float32}
    _, loading = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not loading["missing_keys"]


def test_a_tensor_under_both_names_is_refused(store, tmp_path):
    file = save_tiny_multimodal(tmp_path) / QWEN_WEIGHTS_FILE
    tensors = {name: x.clone() for name, x in load_file(file).items()}
    save_file(tensors | {"model.norm.weight": torch.ones(40)}, file)
    with pytest.raises(TunetabError, match=r"model\.norm\.weight under two names"):
        store.open(tmp_path)


@pytest.mark.parametrize("family", ["qwen3.5", "gemma3"])
def test_an_adapter_of_the_multimodal_class_fits_the_text_model(tmp_path, family):
    folder = save_tiny_multimodal(tmp_path / "model", family)
    settings = peft.LoraConfig(target_modules=r".*language_model.*\.(q|up)_proj")
    model = peft.get_peft_model(load_whole(folder)[0], settings)
    model.save_pretrained(tmp_path / "adapter")
    files = {path.name: path.read_bytes() for path in (tmp_path / "adapter").iterdir()}
    assert b"language_model" in files[WEIGHTS_FILE]

    weights = read_peft(files)

    check_lora(read_config(json.loads((folder / "config.json").read_text())), weights)
    theirs = model.base_model.model.model.language_model.layers[1].mlp.up_proj.lora_A.default
    np.testing.assert_array_equal(
        weights.pairs["model.layers.1.mlp.up_proj"][0], theirs.weight.detach().numpy()
    )
