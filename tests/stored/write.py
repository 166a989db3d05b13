"""Writes a set of samples with the code as it is: `PYTHONPATH=tests python -m stored.write 2`.

Add a set whenever a format changes. One that a release has written is never changed or removed.
"""

import asyncio
import json
import os
import shutil
import signal
import sys
import tempfile
from contextlib import chdir, closing
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from chatting import ask, change, do, open_chat, turns_of
from hosts import NativeHost
from stored.sample_set import MODEL, SESSION_IDS, STORED, VERSIONS, files_of, pack, tab_on
from tiny_runs import ROWS, jsonl, random_lora, save_tiny_chat_model, write_files
from tunetab.formats.peft import read_peft, write_peft
from tunetab.formats.quantization.settings import Quantization
from tunetab.generation.pool import GeneratorPool
from tunetab.models.config import read_config
from tunetab.tab.backups import RestoreRun
from tunetab.tab.chat.messages import CorrectAnswer
from tunetab.tab.commands import ChooseFile
from tunetab.tab.new_run.messages import KeepDraft, NameRun
from tunetab.tab.run_messages import PauseRun, ResumeRun
from tunetab.tab.sessions import SessionStore
from tunetab.text.chat import ChatFormat
from tunetab.text.dataset import read_dataset
from tunetab_server.cli import main
from tunetab_server.commands._run_folder import RunFolder
from tunetab_server.importing.folder import FolderFiles
from tunetab_server.importing.locate import HubOrigin
from tunetab_server.store import ModelStore

# A layer of each kind, so that a session has both kinds of cache.
_SHAPE = {
    "vocab_size": 320,
    "hidden_size": 8,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 8,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 1,
    "linear_key_head_dim": 4,
    "linear_value_head_dim": 4,
    "max_position_embeddings": 128,
}
# Everything that a resume derives anew from the seed and the step is switched on.
_JOB = f"""
config:
  process:
    - model: {{name_or_path: {MODEL}}}
      datasets:
        - folder_path: data/rows.jsonl
          default_caption: "yes"
          caption_dropout_rate: 0.5
        - {{folder_path: data/notes, is_reg: true}}
      network: {{pretrained_lora_path: data/start, dropout: 0.2}}
      train:
        steps: 7
        batch_size: 2
        lr: 0.05
        validation_fraction: 0.2
        validate_every: 2
        ema_config: {{use_ema: true}}
      sample: {{prompts: [cat], sample_steps: 2, sample_every: 0}}
"""
_CALL = {"type": "function", "function": {"name": "add", "arguments": {"to": 1.5}}}
# Rows that the run does not have. Only their fingerprints are kept.
_OTHER_DATA = {
    "pairs.csv": b"prompt,chosen,rejected\ncat,mat,rain\n",
    "tools.jsonl": jsonl(
        [
            {
                "messages": [
                    {"role": "user", "content": "one"},
                    {"role": "assistant", "content": "a", "tool_calls": [_CALL], "weight": 0},
                    {"role": "tool", "name": "add", "content": "two"},
                    {"role": "assistant", "content": "two", "reasoning_content": "so"},
                ]
            },
            {"prompt": "cat", "completion": "mat"},
        ]
    ),
}


def _tunetab(*arguments, status=0):
    assert main(arguments) == status


def _import_model(root):
    folder = save_tiny_chat_model(root / "model", family="qwen3.5", **_SHAPE)
    for path in folder.glob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_bytes()), separators=",:"))
    files = FolderFiles(path=folder, name=MODEL, revision="0" * 40)
    with patch.object(HubOrigin, "files", return_value=files):
        ModelStore().open(MODEL, quantization=Quantization(quantize="q8_0"))
    return ModelStore().open(MODEL)


def _write_inputs(root, model):
    data = write_files(root / "data", {"rows.jsonl": jsonl(ROWS[:5]), **_OTHER_DATA})
    write_files(data / "notes", {"a.txt": b"the dog ran", "b.txt": b"hello there"})
    start = random_lora(read_config(model.manifest.config), rank=1)
    pairs = {path: pair for path, pair in start.pairs.items() if path.endswith("q_proj")}
    write_files(data / "start", write_peft(replace(start, pairs=pairs), base_model=MODEL))
    (data / "job.yaml").write_text(_JOB)


def _train_and_interrupt():
    def append(folder, record, real=RunFolder.append):
        real(folder, record)
        if record.step == 1:
            signal.raise_signal(signal.SIGINT)

    _tunetab("queue", "add", "data/job.yaml", "--out", "run")
    with patch.object(RunFolder, "append", append):
        _tunetab("queue", "run", status=130)


def _losses_of_an_unbroken_run(folder):
    _tunetab("train", "data/job.yaml", "--out", str(folder))
    return {
        name: [json.loads(line)["loss"] for line in (folder / f"{name}.jsonl").open()]
        for name in ("metrics", "validation")
    }


async def _use_the_page(device, root, model):
    async with tab_on(device, root) as tab:
        tab.send(RestoreRun("run.tunetab"), (root / "run.tunetab").read_bytes())
        await tab.until(lambda: "run" in tab.runs)
        run_id = tab.runs["run"].id
        tab.go("run", run=run_id)
        tab.send(ResumeRun(run_id))
        await tab.until(lambda: tab.steps)
        tab.send(PauseRun())
        await tab.until(lambda: tab.runs["run"].phase == "paused")

        await open_chat(tab, run=run_id)
        await change(tab, probabilities=True, strength=0.5, samplers={"n_predict": "1"})
        await ask(tab, "cat")
        await do(tab, CorrectAnswer(turns_of(tab)[0].id, "the mat"))

        adapter = read_peft(files_of(root / "run/adapter"))
        generator = await GeneratorPool(device).open(model, adapter=adapter)
        await generator.advance(SESSION_IDS)
        await generator.save_session(root / "talk.session")
        await generator.save_session((await SessionStore.open(tab))["talk"])

        tab.go("new")
        tab.set({"network.linear": 2})
        await tab.settle((ChooseFile("rows.jsonl"), jsonl(ROWS)), NameRun("next"))
        (root / "draft.json").write_text(tab.latest[KeepDraft].text)
    tab.browser.save(root)
    return tab.browser.schemas


def _write_site(root, whole):
    adapter = ["--adapter", "run/adapter", "--system", "yes"]
    _tunetab("site", "--model", MODEL, *adapter, "--out", str(whole))
    for name, data in files_of(whole).items():
        is_own_blob = name.startswith("blobs/") and not (root / "home" / name).exists()
        if is_own_blob or name.startswith(("api/", "models/", "tunetab-site")):
            (root / "site" / name).parent.mkdir(parents=True, exist_ok=True)
            (root / "site" / name).write_bytes(data)


def write_set(root, scratch):
    model = _import_model(root)
    _write_inputs(root, model)
    _train_and_interrupt()
    _tunetab("backup", "run")
    _write_site(root, scratch / "site")
    chat = asyncio.run(ChatFormat.load(model))
    with closing(NativeHost()) as host:
        facts = {"versions": VERSIONS, "databases": host.run(_use_the_page, root, model)}
    facts["losses"] = _losses_of_an_unbroken_run(scratch / "unbroken")
    facts["fingerprints"] = {
        name: read_dataset(data, chat, max_length=128, name=name).fingerprint
        for name, data in _OTHER_DATA.items()
    }
    (root / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    (name,) = sys.argv[1:]
    if not name[0].isdigit() or (STORED / name).exists():
        sys.exit(f"Give the new set a number that none in {STORED} has.")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary).resolve()
        (root := scratch / "root").mkdir()
        os.environ |= {"TUNETAB_HOME": str(root / "home"), "HF_HUB_OFFLINE": "1"}
        with chdir(root):
            write_set(root, scratch)
        pack(root, STORED / name)
    if leaks := [x for x, data in files_of(STORED / name).items() if bytes(scratch) in data]:
        shutil.rmtree(STORED / name)
        sys.exit(f"These would hold a path of this machine: {', '.join(leaks)}")
