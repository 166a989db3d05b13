import json
import warnings

import numpy as np
import peft
import pytest
import safetensors.torch
import torch
import transformers

from tiny_models import save_tiny_model
from tiny_runs import random_lora, write_files
from tunetab.errors import TunetabError
from tunetab.formats.peft import CONFIG_FILE, WEIGHTS_FILE, LoraWeights, read_peft, write_peft
from tunetab.formats.safetensors import read_tensors, write_tensors
from tunetab.models.config import read_config


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    # Layers 1, 10 and 11 share digits, which a careless match would confuse.
    return save_tiny_model(tmp_path_factory.mktemp("model"), num_hidden_layers=12)


@pytest.fixture(scope="module")
def config(folder):
    return read_config(json.loads((folder / "config.json").read_text()))


@pytest.fixture
def base(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


@pytest.fixture
def files(config):
    return write_peft(random_lora(config, layers=[0]), base_model="tiny")


def lora_layers(model):
    return {
        name.removeprefix("base_model.model."): module
        for name, module in model.named_modules()
        if isinstance(module, peft.tuners.lora.LoraLayer)
    }


def assert_same_adapter(weights, model, dtype=torch.float32):
    layers = lora_layers(model)
    assert layers.keys() == weights.pairs.keys()
    for path, layer in layers.items():
        assert layer.scaling["default"] == pytest.approx(weights.scale)
        for ours, theirs in zip(weights.pairs[path], (layer.lora_A, layer.lora_B), strict=True):
            assert ours.dtype == np.float32
            assert np.array_equal(ours, theirs["default"].weight.detach().to(dtype).float())


def saved_by_peft(model, folder):
    model.save_pretrained(folder)
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize(
    "chosen",
    [
        lambda path: True,
        lambda path: ".1." in path,
        lambda path: path.endswith(("q_proj", "v_proj")),
        lambda path: path == "model.layers.11.mlp.down_proj",
        lambda path: path.endswith((".1.self_attn.q_proj", ".10.mlp.up_proj")),
        lambda path: path != "model.layers.1.mlp.up_proj",
    ],
    ids=["all", "one layer", "two modules", "one matrix", "scattered", "all but one"],
)
def test_peft_loads_exactly_the_written_subset(base, config, tmp_path, chosen):
    pairs = {path: pair for path, pair in random_lora(config).pairs.items() if chosen(path)}
    weights = LoraWeights(rank=3, alpha=7.5, pairs=pairs)
    files = write_peft(weights, base_model="tiny")
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # PEFT reports missing keys as a warning
        model = peft.PeftModel.from_pretrained(base, write_files(tmp_path, files))
    assert_same_adapter(weights, model)
    stored = safetensors.torch.load(files[WEIGHTS_FILE])
    assert (
        stored.keys() == peft.get_peft_model_state_dict(model, save_embedding_layers=False).keys()
    )
    assert {tensor.dtype for tensor in stored.values()} == {torch.float32}
    assert_same_adapter(read_peft(files), model)


@pytest.mark.parametrize(("rslora", "scale"), [(False, 2), (True, 8)])
def test_rank_16_alpha_32_has_one_scale_in_both_runtimes(base, config, tmp_path, rslora, scale):
    weights = random_lora(config, rank=16, alpha=32, rslora=rslora, layers=[0])
    assert weights.scale == scale
    write_files(tmp_path, write_peft(weights, base_model="tiny"))
    assert_same_adapter(weights, peft.PeftModel.from_pretrained(base, tmp_path))


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (torch.float32, {"target_modules": "all-linear", "lora_dropout": 0.1}),
        (torch.float32, {"target_modules": r".*\.1\..*_proj", "exclude_modules": ["o_proj"]}),
        (torch.float16, {"use_rslora": True, "task_type": "CAUSAL_LM"}),
        (torch.bfloat16, {"target_modules": ["mlp.up_proj"], "layers_to_transform": 0}),
    ],
)
def test_reads_what_peft_saved(base, tmp_path, dtype, options):
    config = peft.LoraConfig(r=5, lora_alpha=9, init_lora_weights=False, **options)
    model = peft.get_peft_model(base, config).to(dtype)
    assert_same_adapter(read_peft(saved_by_peft(model, tmp_path)), model, dtype)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"rank_pattern": {"q_proj": 2}}, "rank_pattern"),
        ({"alpha_pattern": {"q_proj": 2}}, "alpha_pattern"),
        ({"modules_to_save": ["norm"]}, "modules_to_save"),
        ({"bias": "all"}, "bias"),
        ({"lora_bias": True}, "lora_bias"),
        ({"trainable_token_indices": [0]}, "trainable_token_indices"),
        ({"layer_replication": [[0, 2], [1, 2]]}, "layer_replication"),
        ({"target_modules": ["embed_tokens"]}, "embed_tokens"),
        ({"target_modules": ["q_proj", "lm_head"]}, "lm_head"),
    ],
)
def test_unsupported_peft_options_are_refused_by_name(base, tmp_path, options, named):
    files = saved_by_peft(peft.get_peft_model(base, peft.LoraConfig(**options)), tmp_path)
    with pytest.raises(TunetabError, match=named):
        read_peft(files)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"option_of_a_later_peft": True}, "option_of_a_later_peft"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"init_lora_weights": "olora"}, "olora"),
        ({"peft_type": "IA3"}, "IA3"),
        ({"task_type": "SEQ_CLS"}, "SEQ_CLS"),
        ({"r": 4}, "rank 4"),
        ({"r": "many"}, "cannot be read"),
        ({"lora_alpha": float("nan")}, "alpha nan"),
        ({"target_modules": ["q_proj"]}, "does not target"),
        ({"target_modules": "("}, "bad pattern"),
        ({"layers_to_transform": [1]}, "does not target"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(files, change, named):
    files[CONFIG_FILE] = json.dumps(json.loads(files[CONFIG_FILE]) | change).encode()
    with pytest.raises(TunetabError, match=named):
        read_peft(files)


def test_a_config_saved_again_by_an_editor_still_reads(files):
    files[CONFIG_FILE] = b"\xef\xbb\xbf" + files[CONFIG_FILE].replace(b"\n", b"\r\n")
    assert read_peft(files).rank == 3


@pytest.mark.parametrize("name", [CONFIG_FILE, WEIGHTS_FILE])
def test_missing_and_cut_files_are_named(files, name):
    with pytest.raises(TunetabError, match=name):
        read_peft(files | {name: files[name][:-9]})
    del files[name]
    with pytest.raises(TunetabError, match=f"has no {name}"):
        read_peft(files)


def test_half_a_pair_is_refused(files):
    tensors, _ = read_tensors(files[WEIGHTS_FILE])
    del tensors["base_model.model.model.layers.0.mlp.up_proj.lora_B.weight"]
    with pytest.raises(TunetabError, match=r"lacks lora_B for model\.layers\.0\.mlp\.up_proj"):
        read_peft(files | {WEIGHTS_FILE: write_tensors(tensors)})


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_non_finite_values_are_neither_read_nor_written(files, bad):
    tensors, _ = read_tensors(files[WEIGHTS_FILE])
    tensors["base_model.model.model.layers.0.mlp.up_proj.lora_A.weight"][1, 2] = bad
    with pytest.raises(TunetabError, match=r"up_proj\.lora_A.*NaN or infinite"):
        read_peft(files | {WEIGHTS_FILE: write_tensors(tensors)})
    weights = read_peft(files)
    weights.pairs["model.layers.0.mlp.up_proj"][1][0, 0] = bad
    with pytest.raises(TunetabError, match=r"up_proj\.lora_B.*NaN or infinite"):
        write_peft(weights, base_model="tiny")
