"""Times the page from choosing a file of chat rows to its report, in Chromium.

The rows are runs of distinct lines of prose and code out of the installed packages, so that little
repeats. Both templates run on SmolLM2's vocabulary, Qwen3.5's with its own splitting rules.
"""

import argparse
import json
import random
import re
import sysconfig
import tempfile
from contextlib import closing, contextmanager
from functools import cache
from itertools import pairwise, product
from pathlib import Path

import psutil
from huggingface_hub import hf_hub_download
from playwright.sync_api import expect, sync_playwright

from browsers import CONFIG
from page_rows import ROWS
from page_user import User
from servers import served
from tiny_models import save_tiny_model
from tiny_runs import write_files
from tokenizer_families import family_files, published_template
from tunetab.training.sections import DEFAULT_MODEL

PROSE = re.compile(r"(?:[^\W\d_]+,? ){5}")
MOST_LINES = 600_000
PATIENCE_MS = 1_800_000
# Notes the time of each change of the progress bar, and last of the plan's coming with its split.
WATCH = """() => {
    const times = [performance.now()];
    const watch = (id, note) => new MutationObserver(note).observe(document.getElementById(id), {
        attributes: true, childList: true, subtree: true,
    });
    watch("data-progress", () => times.push(performance.now()));
    window.reported = new Promise((resolve) => {
        watch("plan-facts", () => {
            const facts = document.getElementById("plan-facts").textContent;
            if (facts.includes("Held out")) resolve([...times, performance.now()]);
        });
    });
}"""


@cache
def read_lines():
    rng, folder = random.Random(0), Path(sysconfig.get_path("purelib"))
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


def make_rows(count, exchanges):
    lines, rng = read_lines(), random.Random(0)

    def said(role, most):
        start = rng.randrange(len(lines) - most)
        text = lines[start : start + rng.randint(1, most)]
        return {"role": role, "content": "".join(x + rng.choice("  \n") for x in text).strip()}

    rows = []
    for _ in range(count):
        messages = [said("system", 2)] if rng.random() < 0.3 else []
        for _ in range(exchanges):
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


@contextmanager
def serving(files):
    """A tiny model with these tokenizer files. Gives the page's address."""
    with tempfile.TemporaryDirectory() as home:
        model = write_files(save_tiny_model(Path(home, "model"), vocab_size=50_000), files)
        (model / "generation_config.json").unlink()
        with served("--model", model, TUNETAB_HOME=home, HF_HUB_OFFLINE="1") as url:
            yield url


def cpu_seconds():
    return {each.pid: sum(each.cpu_times()[:2]) for each in psutil.Process().children(True)}


def time_report(page, url, path):
    """In a new tab, so that no word has been tokenised before."""
    page.set_default_timeout(PATIENCE_MS)
    user = User(page).open(url)
    user.choose(ROWS)  # which fetches the tokenizer
    expect(page.locator("#plan-facts")).to_contain_text("GPU memory")
    user.start_afresh()
    expect(page.locator("#report")).to_be_hidden()
    with page.expect_file_chooser() as chooser:
        page.locator("#data-pick").click()
    before = cpu_seconds()
    page.evaluate(WATCH)
    chooser.value.set_files(path)
    expect(page.locator("#report:visible, #data-notice:visible")).to_be_visible()
    assert page.locator("#data-notice:visible").all_inner_texts() == []
    times = page.evaluate("reported")
    cpu = max(seconds - before.get(pid, 0) for pid, seconds in cpu_seconds().items())
    tokens, dropped = (page.locator(f"#report-{x}").inner_text() for x in ("tokens", "dropped"))
    return (
        f"{(times[-1] - times[0]) / 1000:.1f} s ({cpu:.1f} s of the tab's CPU time), at most "
        f"{max(b - a for a, b in pairwise(times)) / 1000:.1f} s without progress; "
        f"{path.stat().st_size / 1e6:.0f} MB, {tokens} tokens, {dropped} rows dropped"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the data files, which are made if absent")
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--exchanges", type=int, nargs="+", default=[1, 3], help="in a row")
    args = parser.parse_args()
    paths = []
    for exchanges, count in product(args.exchanges, args.rows):
        paths.append(args.folder / f"{count}-rows-of-{exchanges}.jsonl")
        if not paths[-1].exists():
            write_files(args.folder, {paths[-1].name: make_rows(count, exchanges)})
    expect.set_options(timeout=PATIENCE_MS)
    for template, files in model_files().items():
        with serving(files) as url, sync_playwright() as playwright:
            for path in paths:
                with closing(playwright.chromium.launch(**CONFIG.launch_options())) as browser:
                    result = time_report(browser.new_page(), url, path)
                print(f"{template}, {path.name}: {result}", flush=True)


if __name__ == "__main__":
    main()
