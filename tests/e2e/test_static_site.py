"""What `tunetab site` writes, on hosts that only hand out files."""

import re
import shutil
import subprocess
import sys
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import transformers
from playwright.sync_api import expect

from file_host import PoorHost, python_http_server
from tiny_runs import (
    random_lora,
    reference_greedy,
    reference_model,
    save_tiny_chat_model,
    write_files,
)
from tunetab.formats.peft import write_peft
from tunetab.models.config import read_config
from tunetab_server import assets
from tunetab_server.publishing.site import SERVICE_WORKER, service_worker
from tunetab_server.store import ModelStore

PATH = "people/me/demo/"


def run(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A site with an adapter, under PATH of a host's `root`."""
    folder = tmp_path_factory.mktemp("site")
    model = save_tiny_chat_model(folder / "tiny")
    source = ModelStore().open(model)
    weights = random_lora(read_config(source.manifest.config), rank=16, alpha=32)
    adapter = write_files(folder / "adapter", write_peft(weights, base_model=str(model)))
    options = ["--model", model, "--adapter", adapter, "--system=no"]
    run("-m", "tunetab_server", "site", *options, "--out", folder / "www" / PATH)
    return SimpleNamespace(
        root=folder / "www", model=model, adapter=adapter, shard=source.manifest.shards[0].sha256
    )


def answers_of_transformers(site, messages, count):
    """The base model's, and the adapter's."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(site.model)
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    models = (reference_model(site.model, adapter) for adapter in (None, site.adapter))
    return [tokenizer.decode(reference_greedy(model, ids, count)) for model in models]


def chat(user, question, run=None):
    """The greedy answers of the base model and of the adapter."""
    view = user.go("chat", run=run) if run else user.page.locator("#view-chat")
    expect(view.locator(".turn")).to_have_count(0)
    for label, value in {"Temperature": "0", "Longest answer": "3"}.items():
        view.get_by_label(label, exact=True).fill(value)
        view.get_by_label(label, exact=True).blur()
    user.ask(question)
    expect(view.locator('.answer:not([aria-busy="true"])')).to_have_count(2)
    expect(user.button("Send")).to_be_visible()
    return view.locator(".answer-text").all_text_contents()


def test_a_visitor_chats_and_trains_and_does_so_again_offline(new_user, page, site):
    user = new_user(page)
    with python_http_server(site.root) as url:
        user.open(url + PATH)
        expect(page.locator("#view-chat").get_by_label("System prompt")).to_have_value("no")
        messages = [{"role": "system", "content": "no"}, {"role": "user", "content": "cat"}]
        base, tuned = answers_of_transformers(site, messages, 3)
        assert chat(user, "cat") == [base, tuned] != [base, base]
        assert chat(user, "cat", user.train())[1] == "the door"
        expect(page.get_by_text("Works offline")).to_be_visible()
        for view in ("evaluate", "export", "device", "new", "runs"):
            user.go(view)
    user.check_guards()
    assert [x.url for x in user.requests if x.method != "GET" or PATH not in x.url] == [
        worker.url for worker in page.workers
    ]

    page.goto("about:blank")
    page.context.new_cdp_session(page).send("Network.clearBrowserCache")
    user.open(url + PATH)
    assert chat(user, "cat") == [base, tuned]
    assert chat(user, "dog", user.train())[1] == "the door"
    user.check_guards()

    # The host is back. A download is cut at half, and the next brings a portal's page.
    with PoorHost(site.root, port=urlsplit(url).port) as host, PoorHost(site.root) as other:
        shard = f"/{PATH}blobs/{site.shard}"
        host.faults[shard] = ["cut", "portal"]
        user.go("device").get_by_role("button", name="Delete the model tiny").click()
        user.button("Delete").click()
        user.button("Keep for offline use").click()
        expect(page.get_by_text("Works offline")).to_be_visible()
        assert host.requests.count(shard) == 3
        assert page.locator('.notice[data-level="error"]:visible').count() == 0

        # The worker holds the user's rows, so the <meta> tag's policy must bind it too.
        reach = "url => fetch(url, { mode: 'no-cors' }).then(() => 'sent', () => 'blocked')"
        for context in (page, *page.workers):
            assert [context.evaluate(reach, x.url) for x in (host, other)] == ["sent", "blocked"]
        assert (len(page.workers), other.requests) == (1, [])
    user.errors.clear()


def test_the_example_page_and_the_script_train_alike(page, site, checkout):
    example = checkout / "examples" / "page.html"
    assert len(example.read_text().splitlines()) < 40
    shutil.copy(example, site.root / PATH)
    requests = []
    page.context.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: page.close(reason=str(error)))
    with python_http_server(site.root) as url:
        page.goto(f"{url}{PATH}page.html")
        expect(page.get_by_role("log")).to_contain_text(re.compile("After:|Error"))
    assert [each for each in requests if not each.startswith(url + PATH)] == []
    in_page = page.get_by_role("log").text_content()
    in_script = run(checkout / "examples" / "script.py", site.model)

    def read(log):
        losses = [float(loss) for loss in re.findall(r"Step \d+: loss (\S+)", log)]
        answers = re.search("Before: (.*)\nStep 1:.*After: (.*)", log, re.DOTALL)
        assert answers, log
        return losses, answers.groups()

    (losses, answers), (native_losses, native_answers) = read(in_page), read(in_script)
    assert losses == pytest.approx(native_losses, abs=2e-3)
    assert (len(losses), answers) == (12, native_answers)
    assert max(losses[-4:]) < min(losses[:4])
    assert answers[0] != answers[1]


def test_a_host_need_not_know_the_media_type_of_webassembly(page, site):
    (site.root / "empty.wasm").write_bytes(b"\0asm\1\0\0\0")
    start = """async () => {
      await import("./boot.js");
      return "instance" in await WebAssembly.instantiateStreaming(fetch("/empty.wasm"));
    }"""
    with PoorHost(site.root) as host:
        page.goto(f"{host.url}{PATH}static/")
        assert page.evaluate(start)


def test_the_stored_copy_is_always_one_whole_version(page, tmp_path):
    script = (assets.WEB_ROOT / SERVICE_WORKER).read_bytes()

    def publish(folder, version, *, uploaded=("index.html", "a.js")):
        files = {
            "index.html": f'<p>page {version}</p><script src="a.js"></script>'.encode(),
            "a.js": f'document.querySelector("p").append(", script {version}")'.encode(),
        }
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / SERVICE_WORKER).write_bytes(service_worker(files, script))
        for name in uploaded:
            (tmp_path / folder / name).write_bytes(files[name])

    def visit(path):
        page.goto(host.url + path)
        return page.locator("p").inner_text()

    def store():
        page.evaluate("async () => (await import('/page/site-files.js')).storeFiles()")

    (tmp_path / "page").mkdir()
    shutil.copy(assets.WEB_ROOT / "page" / "site-files.js", tmp_path / "page")
    with PoorHost(tmp_path) as host:
        for folder in ("one", "two"):
            publish(folder, 1)
            assert visit(f"{folder}/") == "page 1, script 1"
            store()
        publish("one", 2)
        assert visit("one/") == "page 2, script 2"
        store()
        publish("one", 3, uploaded=["index.html"])
        visit("one/")
        store()
        host.faults["/one/"] = ["error"]
        assert visit("one/") == "page 2, script 2"
    assert visit("one/index.html?from=mail") == "page 2, script 2"
    assert visit("two/") == "page 1, script 1"


def test_a_page_of_another_origin_gets_nothing_from_the_server(page, tiny_url, tmp_path):
    attempts = """async (server) => {
      const ends = (promise) => promise.then(() => "read", () => "refused");
      const script = Object.assign(document.createElement("script"), { src: `${server}static/replay.js` });
      const loaded = new Promise((onload, onerror) => Object.assign(script, { onload, onerror }));
      document.head.append(script);
      const post = { method: "POST", mode: "no-cors", body: '{"name": "someone/tiny"}' };
      return Promise.all([fetch(`${server}api/models`), fetch(`${server}api/imports`, post), loaded].map(ends));
    }"""  # noqa: E501
    with PoorHost(tmp_path) as other:
        page.goto(other.url)
        assert page.evaluate(attempts, tiny_url) == ["refused"] * 3
        page.set_content(f'<form method="post" action="{tiny_url}api/imports"><button>')
        with page.expect_response(f"{tiny_url}api/imports") as posted:
            page.get_by_role("button").click()
    assert posted.value.status == 403
