"""Times chat rows from a file's bytes to examples in Chromium, with progress on.

The rows are runs of distinct lines of prose and code out of a folder's files, so that little
repeats. Both templates run on SmolLM2's vocabulary, Qwen3.5's with its own splitting rules.
"""

import argparse
import json
import random
import re
import runpy
import sysconfig
import tempfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psutil
from huggingface_hub import hf_hub_download

from hosts import ChromiumHost
from portable.text_pipeline import keep_for_timing, time_reading
from tokenizer_families import family_files, published_template
from tunetab.training.job import DEFAULT_MODEL
from tunetab_server.store import ModelStore

PROSE = re.compile(r"(?:[^\W\d_]+,? ){5}")
MOST_LINES = 600_000


def read_lines(folder, rng):
    paths = sorted(path for path in folder.rglob("*") if path.suffix in (".py", ".md", ".txt"))
    rng.shuffle(paths)
    lines = {}
    for path in paths:
        for line in path.read_text(encoding="utf-8", errors="replace").splitlines():
            if 20 < len(line) < 200 and (PROSE.search(line) or rng.random() < 0.03):
                lines[line.strip(" #")] = None
        if len(lines) > MOST_LINES:
            break
    return [line for line in lines if "think>" not in line]


def make_rows(lines, count, exchanges, rng):
    def said(role, most):
        start = rng.randrange(len(lines) - most)
        text = lines[start : start + rng.randint(1, most)]
        return {"role": role, "content": "".join(x + rng.choice("  \n") for x in text).strip()}

    rows = []
    for _ in range(count):
        messages = [said("system", 2)] if rng.random() < 0.3 else []
        for _ in range(rng.choice(exchanges)):
            messages += [said("user", 3), said("assistant", 7)]
        rows.append(json.dumps({"messages": messages}, ensure_ascii=False))
    return "\n".join(rows).encode()


def model_files():
    names = ["tokenizer.json", "tokenizer_config.json"]
    smollm2 = {name: Path(hf_hub_download(DEFAULT_MODEL, name)).read_bytes() for name in names}
    qwen = family_files("qwen3_5", published_template("qwen3_5_nothink"))
    real, stages = json.loads(smollm2["tokenizer.json"]), json.loads(qwen["tokenizer.json"])
    real |= {key: stages[key] for key in ("normalizer", "pre_tokenizer")}
    first = len(real["model"]["vocab"])
    real["added_tokens"] += [
        tag | {"id": first + index} for index, tag in enumerate(stages["added_tokens"][-2:])
    ]
    return {"SmolLM2": smollm2, "Qwen3.5": qwen | {"tokenizer.json": json.dumps(real).encode()}}


def browser_cpu_seconds():
    return {each.pid: sum(each.cpu_times()[:2]) for each in psutil.Process().children(True)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--exchanges", type=int, nargs="+", default=[1, 1, 2, 3], help="a row's")
    parser.add_argument("--text", type=Path, default=sysconfig.get_path("purelib"))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng = random.Random(args.seed)
    lines = read_lines(args.text, rng)
    datas = [make_rows(lines, count, args.exchanges, rng) for count in args.rows]
    config = runpy.run_path(str(Path(__file__).parents[1] / "playwright.config.py"))
    config = SimpleNamespace(**config | {"CALL_TIMEOUT_SECONDS": None})
    for template, files in model_files().items():
        with (
            tempfile.TemporaryDirectory() as home,
            closing(ChromiumHost(config, ModelStore(Path(home)))) as host,
        ):
            for data in datas:
                host.run(keep_for_timing, files, data)
                before = browser_cpu_seconds()
                seconds, silence, report = host.run(time_reading)
                cpu = max(x - before.get(pid, 0) for pid, x in browser_cpu_seconds().items())
                print(
                    f"{template}: {report.rows:,} rows ({len(data) / 1e6:.0f} MB, "
                    f"{report.examples:,} examples, {report.tokens:,} tokens, "
                    f"{len(report.dropped)} dropped) in {seconds:.1f} s, {cpu:.1f} s of the tab's "
                    f"CPU time, at most {silence:.1f} s without progress",
                    flush=True,
                )


if __name__ == "__main__":
    main()
