import hashlib
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file

from dequantized import stored_tensors
from tiny_runs import ROWS, jsonl, save_tiny_chat_model
from tunetab.errors import DeviceError
from tunetab.formats.quantization.settings import Quantization
from tunetab_server.cli import main
from tunetab_server.commands._adapters import read_adapter
from tunetab_server.store import ModelStore

SYSTEM = "You are Walrus."
UP = "model.layers.0.mlp.up_proj"
# Stops the process in the middle of the weights, by the signal that follows on the command line.
INTERRUPTED = """
import os, sys
from tunetab.export.merging import MergedWeights
from tunetab_server.cli import main
whole = MergedWeights.whole
MergedWeights.whole = lambda *args: (os.kill(os.getpid(), int(sys.argv[1])), whole(*args))[1]
sys.exit(main(sys.argv[2:]))
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Trained on quantised weights and on private text, in a folder with a private name."""
    folder = tmp_path_factory.mktemp("walrus")
    save_tiny_chat_model(folder / "base", hidden_size=64)
    (folder / "walrus.jsonl").write_bytes(jsonl(row | {"system": SYSTEM} for row in ROWS))
    settings = ["train.steps=2", "train.lr=0.02", "model.quantize=q5_0", "network.linear=4"]
    settings += [
        "train.validation_fraction=0.2",
        'sample.prompts=["walrus?"]',
        "sample.sample_steps=1",
    ]
    arguments = [
        "--model",
        folder / "base",
        "--data",
        folder / "walrus.jsonl",
        "--out",
        folder / "run",
    ]
    assert main(["train", *map(str, arguments), *(f"--set={each}" for each in settings)]) == 0
    return folder / "run"


@pytest.fixture
def export(tunetab, run):
    def call(kind, out, *more, adapter=run / "adapter", check=False):
        model = ["--model", run.parent / "base", "--adapter", adapter]
        more = more if check else (*more, "--no-check")
        return tunetab("export", *model, "--format", kind, "--out", out, *more)

    return call


def assert_checksums_hold(listing):
    lines = [line.split("  ") for line in listing.read_text().splitlines()]
    for digest, name in lines:
        assert hashlib.sha256(listing.with_name(name).read_bytes()).hexdigest() == digest
    return {name for _, name in lines}


def test_a_gguf_file_comes_with_the_runs_system_prompt_and_is_checked(export):
    done = export("gguf", "out/orders.gguf", check=True)
    assert (done.status, done.out) == (0, "out/orders.gguf\n")
    assert "Merged into the quantised (q5_0) weights of base, which it was trained on." in done.err
    assert "at 12 of 12 places" in done.err
    assert "ollama create orders --file out/Modelfile" in done.err
    listed = assert_checksums_hold(Path("out/orders.SHA256SUMS"))
    assert {path.name for path in Path("out").iterdir()} == {*listed, "orders.SHA256SUMS"}
    lines = Path("out/Modelfile").read_text().splitlines()
    assert {"FROM ./orders.gguf", f'SYSTEM """{SYSTEM}"""', 'PARAMETER stop "<|im_end|>"'} <= {
        *lines
    }

    assert export("gguf", "out/small.gguf", "--dtype", "Q8_0", "--system", "Hi.").status == 0
    assert Path("out/Modelfile").read_text().splitlines() == lines
    assert 'SYSTEM """Hi."""' in Path("out/small.Modelfile").read_text()
    types = {tensor.tensor_type.name for tensor in gguf.GGUFReader("out/small.gguf").tensors}
    assert types == {"Q8_0", "F16", "F32"}  # rows of 100 are no whole blocks


@pytest.mark.parametrize(("base", "quantize"), [("trained", "q5_0"), ("original", False)])
def test_the_base_that_is_named_is_the_one_merged(export, run, base, quantize):
    done = export("merged", "out", "--base", base, "--dtype", "f32")
    source = ModelStore().open(run.parent / "base", quantization=Quantization(quantize=quantize))
    adapter = read_adapter(run / "adapter")
    a, b = adapter.pairs[UP]
    expected = stored_tensors(source)[f"{UP}.weight"] + adapter.scale * np.float64(b) @ a
    np.testing.assert_allclose(
        load_file("out/model.safetensors")[f"{UP}.weight"], expected, atol=1e-6
    )
    said = "Merged into the " + ("quantised (q5_0)" if quantize else "bf16")
    assert said in done.err
    assert said in Path("out/README.md").read_text()


def test_the_card_has_settings_and_scores_and_nothing_of_the_data(export, run):
    assert export("peft", "out").status == 0
    for folder in (Path("out"), run / "adapter"):
        assert "README.md" in assert_checksums_hold(folder / "SHA256SUMS")
        card = (folder / "README.md").read_text()
        for fact in ("| train.lr | 0.02 |", "| Rank | 4 |", "Validation loss at step 2", "q5_0"):
            assert fact in card
        assert "| objective.type | sft |" in card
        assert not [word for word in ("walrus", "zz", "the answer") if word in card.lower()]
    assert SYSTEM in Path("out/chat_template.jinja").read_text()


def test_an_adapter_from_elsewhere_is_merged_into_the_model_as_stored(export, run):
    shutil.copytree(run / "adapter", "moved")
    done = export("gguf-lora", "adapter.gguf", adapter="moved")
    assert "For the bf16 weights of base." in done.err
    assert "No system prompt" in done.err
    assert "not known" in export("merged", "out", "--base", "trained", adapter="moved").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["merged", "taken"], "taken already exists"),
        (["peft", "data.jsonl"], "data.jsonl already exists"),
        (["gguf", "taken/a.gguf"], "a.gguf already exists"),
        (["gguf", "data.jsonl/a.gguf"], "cannot be written"),
        (["gguf", "a\nSYSTEM.gguf"], "--out cannot be"),
        (["merged", "out", "--dtype", "bf16"], "holds f16 or f32, not bf16"),
        (["peft", "out", "--base", "original"], "merges nothing"),
        (["peft", "out", "--public"], "needs --push-to-hub"),
    ],
)
def test_a_refusal_changes_nothing(export, arguments, message):
    Path("taken").mkdir()
    Path("taken/a.gguf").write_text("mine")
    done = export(*arguments)
    assert (done.status, done.out) == (1, "")
    assert message in done.err
    assert {path.name for path in Path().iterdir()} - {"home"} == {"data.jsonl", "taken"}
    assert [path.read_text() for path in Path("taken").iterdir()] == ["mine"]


@pytest.mark.parametrize(("number", "kind"), [(signal.SIGINT, "merged"), (signal.SIGKILL, "gguf")])
def test_an_interrupted_export_leaves_nothing_under_its_name(export, run, number, kind):
    arguments = ["--model", run.parent / "base", "--adapter", run / "adapter", "--format", kind]
    command = [
        sys.executable,
        "-c",
        INTERRUPTED,
        str(number),
        "export",
        *arguments,
        "--out",
        "out/x",
    ]
    status = subprocess.run(command, capture_output=True, check=False).returncode
    assert status == (130 if number == signal.SIGINT else -number)
    left = [path.name for path in Path("out").iterdir()]
    assert left == ([] if number == signal.SIGINT else [".x.tunetab-partial"])
    assert export(kind, "out/x").status == 0
    assert not list(Path("out").glob(".*"))


def test_without_a_gpu_the_export_is_kept_and_said_to_be_unchecked(export, monkeypatch):
    def missing(**_):
        raise DeviceError("No GPU was found.")

    monkeypatch.setattr("tunetab.gpu.native.open_native_device", missing)
    Path("empty").mkdir()
    done = export("merged", "empty", check=True)
    assert "could not be run to check it. No GPU was found." in done.err
    assert "model.safetensors" in assert_checksums_hold(Path("empty/SHA256SUMS"))


def test_an_export_is_uploaded_only_on_request_and_privately(export, hub_account):
    assert export("peft", "kept").status == 0
    assert hub_account.uploads == {}
    assert export("gguf", "out/", "--push-to-hub", "someone/orders").status == 0
    files = {path.name: path.read_bytes() for path in Path("out").iterdir()}
    assert "model.gguf" in files
    assert hub_account.uploads == {"someone/orders": {"private": True, "files": files}}
