"""Peak memory and processor time of a merged GGUF export, from the command line and in the page.

python tests/export_benchmark.py SHAPE [--page]     (a name in benchmark/shapes.py; Linux only)

The weights and the vocabulary are random. The export is read back, but not run on the GPU.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from browsers import CONFIG
from servers import TUNETAB, served
from tiny_tokenizer import save_tiny_tokenizer
from tunetab.benchmark.shapes import SHAPES
from tunetab.formats import safetensors
from tunetab.formats.peft import write_peft
from tunetab.formats.quantization.settings import Quantization
from tunetab.models.config import read_config
from tunetab.models.lora import initial_lora
from tunetab_server.store import ModelStore

_POOL_VALUES = 5_000_011  # a prime, so that no two shards are alike


def save_model(folder, published):
    random, config = np.random.default_rng(0), read_config(published)
    tokenizer = json.loads((save_tiny_tokenizer(folder) / "tokenizer.json").read_bytes())
    vocab, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = list(vocab)[3:]
    while len(vocab) < config.vocab_size:
        pair = [tokens[index] for index in random.integers(min(len(tokens), 5000), size=2)]
        if (token := "".join(pair)) not in vocab:
            vocab[token] = len(vocab)
            tokens.append(token)
            merges.append(pair)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "config.json").write_text(json.dumps(published))
    shapes = config.weight_shapes()
    pool = safetensors.encode_floats(0.02 * random.standard_normal(_POOL_VALUES), "BF16")
    with (folder / "model.safetensors").open("wb") as file:
        file.write(safetensors.encode_header({name: ("BF16", x) for name, x in shapes.items()}))
        for left in range(2 * sum(int(np.prod(x)) for x in shapes.values()), 0, -len(pool)):
            file.write(pool[:left])
    adapter = initial_lora(config, rank=16, alpha=32)
    for _, b in adapter.pairs.values():
        b[:] = 0.01 * random.standard_normal(b.shape, np.float32)
    (folder / "adapter").mkdir()
    for name, data in write_peft(adapter, base_model="random").items():
        (folder / "adapter" / name).write_bytes(data)


def from_command_line(model, out):
    arguments = ["--model", model, "--adapter", model / "adapter", "--format", "gguf"]
    process = subprocess.Popen([*TUNETAB, "export", *arguments, "--out", out, "--no-check"])
    peak = 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        peak = max(peak, _memory(process.pid))
        time.sleep(0.05)
    _, status, used = ended
    assert status == 0
    size, seconds = out.stat().st_size, used.ru_utime + used.ru_stime
    print(f"command: {size / 1e6:,.0f} MB in {seconds:.0f} s, at most {peak / 2**20:,.0f} MiB")
    out.unlink()


def _memory(pid):
    """Resident bytes that no file backs."""
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/status").read_text().split()
        return 1024 * sum(
            int(fields[fields.index(key) + 1]) for key in ("RssAnon:", "RssShmem:") if key in fields
        )
    return 0


def in_page(model, work, page):
    session = page.context.browser.new_browser_cdp_session()

    def measure():
        """Of all the browser's processes together: (bytes, processor seconds)."""
        processes = session.send("SystemInfo.getProcessInfo")["processInfo"]
        return sum(_memory(x["id"]) for x in processes), sum(x["cpuTime"] for x in processes)

    page.locator("#import-model").select_option(str(model))
    with page.expect_file_chooser() as chooser:
        page.locator("#import-pick").click()
    chooser.value.set_files(list((model / "adapter").iterdir()))
    page.get_by_role("radio", name="Model for Ollama").check()
    page.locator("#export-run").uncheck()
    downloads = []
    page.on("download", lambda download: downloads.insert(0, download))
    before, started = measure()
    peak = before
    page.get_by_role("button", name="Download model").click()
    while not downloads or not any(path.suffix == "" for path in (work / "downloads").iterdir()):
        assert not page.locator("#export-notice").is_visible(), page.inner_text("#export-notice")
        peak = max(peak, measure()[0])
        page.wait_for_timeout(250)
    with zipfile.ZipFile(downloads[0].path()) as archive:
        assert archive.testzip() is None
    print(
        f"page: {downloads[0].path().stat().st_size / 1e6:,.0f} MB in {measure()[1] - started:.0f} "
        f"s, from {before / 2**20:,.0f} MiB to at most {peak / 2**20:,.0f} MiB"
    )


def from_page(model, work):
    with served("--model", model) as url, sync_playwright() as tool:
        # With a profile on disk, as a user has; Playwright's usual one keeps storage in memory.
        options = CONFIG.launch_options() | {"downloads_path": work / "downloads"}
        with closing(tool.chromium.launch_persistent_context(work / "profile", **options)) as tabs:
            tabs.set_default_timeout(0)
            page = tabs.new_page()
            page.goto(f"{url}#/export")
            in_page(model, work, page)


def main(shape, *options):
    with tempfile.TemporaryDirectory() as name:
        work = Path(name).resolve()
        os.environ["TUNETAB_HOME"] = str(work / "home")
        save_model(work / "model", SHAPES[shape])
        ModelStore().open(work / "model", quantization=Quantization(quantize=False))
        from_command_line(work / "model", work / "model.gguf")
        if "--page" in options:
            from_page(work / "model", work)


if __name__ == "__main__":
    main(*sys.argv[1:])
