import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import transformers

from gguf_files import lora_draft
from tiny_runs import ROWS, jsonl, random_lora, reference_greedy, reference_model, write_files
from tunetab.formats.checkpoint import Checkpoint
from tunetab.formats.peft import LoraWeights, write_peft
from tunetab.generation.generator import Generator
from tunetab.models.config import read_config

THINKING_SWITCH = "{% if enable_thinking %}think first{% endif %}"


@pytest.fixture
def generate(tunetab, chat_model):
    def run(*flags):
        greedy = ["--set", "temperature=0", "--set", "n_predict=8"]
        return tunetab("generate", "--model", chat_model, "--prompt", "the cat", *greedy, *flags)

    return run


@pytest.fixture
def weights(chat_model):
    return random_lora(read_config(json.loads((chat_model / "config.json").read_text())), alpha=12)


def test_json_has_the_tokens_of_peft_from_any_form_of_adapter(generate, chat_model, weights):
    write_files(Path("adapter"), write_peft(weights, base_model=""))
    checkpoint = Checkpoint(
        base_model="",
        base_fingerprint="",
        step=1,
        adapter=weights,
        first_moments=weights.pairs,
        second_moments=weights.pairs,
    )
    Path("saved").write_bytes(checkpoint.to_bytes())
    messages = [{"role": "system", "content": "no"}, {"role": "user", "content": "the cat"}]
    tokenizer = transformers.AutoTokenizer.from_pretrained(chat_model)
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    expected = reference_greedy(reference_model(chat_model, "adapter"), ids, 8)
    published = json.loads((chat_model / "config.json").read_text())
    lora_draft(replace(weights, alpha=3), published).write(Path("weak.gguf"))
    for adapter in (["adapter"], ["saved"], ["weak.gguf", "--adapter-scale", 4]):
        result = json.loads(generate("--adapter", *adapter, "--system", "no", "--json").out)
        assert (result["token_ids"], result["text"]) == (expected, tokenizer.decode(expected))
        assert (result["tokens_evaluated"], result["timings"]["predicted_n"]) == (len(ids), 8)


@pytest.mark.usefixtures("shared_device")
def test_a_runs_adapter_is_prompted_and_loaded_as_it_was_trained(generate, tunetab, chat_model):
    rows = [row | {"system": "no", "completion": "<think>\nso\n</think>\n\nyes"} for row in ROWS]
    Path("data.jsonl").write_bytes(jsonl(rows))
    template = Path(shutil.copytree(chat_model, "model"), "chat_template.jinja")
    template.write_text(
        THINKING_SWITCH + transformers.AutoTokenizer.from_pretrained("model").chat_template
    )
    settings = ["train.steps=1", "model.quantize=q5_0", "sample.prompts=the cat"]
    settings += ["sample.sample_steps=8"]
    tunetab("train", "--model", "model", "--data", "data.jsonl", "--out", "run", settings=settings)
    sampled = json.loads(Path("run/samples.jsonl").read_text().splitlines()[-1])["text"]

    def answer(adapter, *flags):
        more = ["--set", "n_probs=1", "--set", "post_sampling_probs=false", "--json"]
        result = json.loads(generate("--model", "model", "--adapter", adapter, *more, *flags).out)
        return result["text"], result["completion_probabilities"]

    told = ["--system", "no", "--quantize", "q5_0", "--set", "enable_thinking=true"]
    expected = answer(shutil.copytree("run/adapter", "apart"), *told)
    assert answer("run/adapter") == expected != answer("run/adapter", "--system", "")
    assert sampled == expected[0]

    def scores(adapter, *flags):
        rows = ["--data", "data.jsonl", "--set", "answers=false", "--set", "max_rows=1", "--json"]
        return json.loads(
            tunetab("evaluate", "--model=model", "--adapter", adapter, *rows, *flags).out
        )

    assert scores("run/adapter") == scores("apart", "--quantize", "q5_0")
    published = tunetab("site", "--model", "model", "--adapter", "run/adapter", "--out", "site")
    (listed,) = json.loads(Path("site/api/models").read_text())
    assert "q5_0" in listed["original"]["types"].values()
    assert (listed["demo"]["system"], "--system: 'no'" in published.err) == (None, True)


def test_raw_text_goes_to_stdout_and_a_full_context_is_reported(generate, chat_model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(chat_model)
    ids = tokenizer.encode("the cat")
    result = generate("--raw", "--n-ctx", len(ids) + 4)
    expected = reference_greedy(reference_model(chat_model), ids, 5)
    assert (result.status, result.out) == (0, tokenizer.decode(expected) + "\n")
    assert "filled up" in result.err


def test_a_reader_gets_utf8_and_may_leave_in_mid_answer(tunetab, chat_model):
    command = [sys.executable, "-m", "tunetab_server", "generate", "--model", chat_model]
    command += ["--prompt=the", '--set=grammar=root ::= "é"{200}']
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, **pipes) as process:
        first = process.stdout.read(2)
        process.stdout.close()
        errors = process.stderr.read().decode()
    assert first == "é".encode()
    assert "Traceback" not in errors


def test_guidance_gets_its_second_sequence_and_the_cache_its_type(generate, monkeypatch):
    opened, create = {}, Generator.create
    monkeypatch.setattr(Generator, "create", lambda *a, **k: opened.update(k) or create(*a, **k))
    guidance = ["--set", "guidance_scale=2", "--set", "negative_prompt=the dog and the red door"]
    result = json.loads(generate(*guidance, "--cache-type", "f16", "--json").out)
    assert (result["tokens_predicted"], result["truncated"]) == (8, False)
    assert (opened["n_parallel"], opened["cache_type_k"]) == (2, "f16")


@pytest.mark.usefixtures("without_gpu")
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--set", "top_q=1"], "Unknown setting top_q"),
        (["--set", "grammar=root ::= missing"], "missing"),
        (["--adapter-scale", "2"], "needs --adapter"),
        (["--adapter", "other"], "for another model"),
        (["--adapter", "data.jsonl"], "data.jsonl: "),
        (["--raw", "--prompt", "z" * 600], "600 tokens and the context holds 512"),
        (["--raw", "--prompt", ""], "empty"),
        (["--n-ctx", "0"], "--n-ctx is 0"),
    ],
)
def test_a_bad_request_is_refused_before_the_model_loads(generate, weights, flags, message):
    pairs = {"model.layers.9.mlp.up_proj": weights.pairs["model.layers.0.mlp.up_proj"]}
    write_files(Path("other"), write_peft(LoraWeights(rank=3, alpha=1, pairs=pairs), base_model=""))
    result = generate(*flags)
    assert (result.status, result.out) == (1, "")
    assert message in result.err
