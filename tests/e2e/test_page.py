"""The page on a tiny model, from setting up to a run's whole life.

The tests share a tab, because Python takes seconds to start and each new device to compile.
"""

import json
import re
import zipfile
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

SECRET = "quince"
MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
SHORT_MARKUP = "<b>x</b>"
LOSE_THE_DEVICE = """() => {
    const original = GPUDevice.prototype.createCommandEncoder;
    GPUDevice.prototype.createCommandEncoder = function () {
        GPUDevice.prototype.createCommandEncoder = original;
        this.destroy();
        return original.call(this);
    };
}"""


@pytest.fixture(scope="module")
def tab(browser, browser_config, tiny_url):
    with closing(browser.new_context()) as context:
        context.set_default_timeout(1000 * browser_config.PAGE_TIMEOUT_SECONDS)
        requests, page = [], context.new_page()
        # Playwright cannot take a built-in method as a listener.
        context.on("request", partial(list.append, requests))
        devtools = context.new_cdp_session(page)

        def set_quota(**size):
            devtools.send("Storage.overrideQuotaForOrigin", {"origin": tiny_url, **size})

        # Chromium asks for the quota again only after 30 s, or once it has written all that it was
        # last allowed. A small allowance from the start lets `fill_the_storage` act at once.
        set_quota(quotaSize=3_000_000)
        yield SimpleNamespace(page=page, requests=requests, set_quota=set_quota)


@pytest.fixture
def page(tab):
    yield tab.page
    tab.page.context.unroute_all()


@pytest.fixture
def user(new_user, page, tiny_url):
    user = new_user(page)
    return user if page.url.startswith(tiny_url) else user.open(tiny_url)


def test_a_software_gpu_is_named_and_gets_a_short_run(user, page):
    expect(page.locator("#gpu-badge")).to_have_text("Software GPU")
    expect(page.locator("#software")).to_contain_text("training is very slow")
    user.button("Café orders to JSON").click()
    expect(page.locator("#plan")).to_contain_text("20 steps on 200 examples")
    user.button("Use full settings").click()
    expect(page.locator("#plan")).to_contain_text("150 steps on 200 examples")
    user.button("Use a short run that fits").click()
    expect(page.locator("#plan")).to_contain_text("20 steps")


def test_a_malformed_file_is_refused_by_line(user, page):
    user.choose('{"prompt": "hello", "completion": "there"}\n{"prompt": oops}\n', "bad.jsonl")
    expect(page.locator("#data-notice")).to_contain_text("bad.jsonl")
    expect(page.locator("#data-notice")).to_contain_text("ine 2")
    expect(user.button("Train")).to_be_disabled()
    expect(page.locator("#report")).to_be_hidden()


def test_a_dropped_file_is_reported_row_by_row(user, page):
    rows = [
        {"prompt": "the cat " * 40, "completion": "sat"},
        {"prompt": "hello", "completion": "the dog " * 40},
        {"prompt": "hello", "completion": "there"},
    ]
    user.set({"Max length": 32})
    transfer = page.evaluate_handle(
        """text => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([text], "dropped.jsonl"));
            return transfer;
        }""",
        "\ufeff" + "\r\n".join(map(json.dumps, rows)),
    )
    page.locator("#dropzone").dispatch_event("drop", {"dataTransfer": transfer})

    expect(page.locator("#data-name")).to_have_text("dropped.jsonl")
    for fate in ("whole", "cut", "dropped"):
        expect(page.locator(f"#report-{fate}")).to_have_text("1")
    expect(page.locator("#report-notes li")).to_contain_text(["Line 1, dropped", "Line 2, cut"])
    expect(page.locator("#preview mark").last).to_have_text("there<|im_end|>")
    user.set({"Max length": 400})
    expect(page.locator("#report-whole")).to_have_text("3")


def test_a_table_and_a_document_are_reported(user, page):
    user.choose("My list\r\n;Question;Answer\r\n0;hello;007\r\n1;hello;007\r\n2;hi;\r\n", "my.csv")
    expect(page.locator("#preview mark").first).to_have_text("007<|im_end|>")
    expect(page.locator("#report-notes li")).to_contain_text(["Line 5, dropped"])
    expect(page.locator("#report-format")).to_contain_text("Duplicates of an earlier row: 1")
    expect(page.locator("#report-lengths meter")).to_have_attribute("value", "2")
    expect(page.locator("#report-split")).to_be_hidden()

    user.set({"Max length": 32})
    user.choose("the cat sat on the mat\n" * 20, "notes.md")
    expect(page.locator("#report-split")).to_have_text("1")
    expect(page.locator("#report-notes li")).to_contain_text(["Line 1, split"])
    user.set({"Max length": 400})
    expect(page.locator("#report-whole")).to_have_text("1")


def test_a_bad_setting_is_explained_beside_its_field(user, page):
    user.choose([{"prompt": "hello", "completion": "there"}])
    user.set({"Rank": "-4"})
    expect(page.locator("#problem-rank")).to_contain_text("Rank cannot be -4")
    expect(user.button("Train")).to_be_disabled()
    page.get_by_label("Rank").fill("4")
    expect(user.button("Train")).to_be_enabled()


def test_markup_in_data_stays_text_and_fits_a_phone(user, page):
    user.choose([{"prompt": MARKUP, "completion": MARKUP + "x" * 90}], f"{MARKUP[:17]}.jsonl")
    expect(page.locator("#preview mark")).to_contain_text(MARKUP)
    expect(page.locator("#data-name")).to_have_text(f"{MARKUP[:17]}.jsonl")
    assert page.locator("main img, main b").count() == 0
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_damaged_downloads_are_refused_then_recover(user, page, tiny_url):
    (model, *_) = page.request.get(f"{tiny_url}api/models").json()
    (shard,) = page.request.get(tiny_url + model["manifest_url"]).json()["shards"]
    url = f"{tiny_url}blobs/{shard['sha256']}"
    whole = page.request.get(url).body()
    portal = {"body": "<html>Sign in to the network</html>", "content_type": "text/html"}

    page.context.route(url, lambda route: route.fulfill(body=bytes(len(whole))))
    user.button("Download now").click()
    expect(page.locator("#model-notice")).to_contain_text("Part 1 of 1")
    expect(page.locator("#model-notice")).to_contain_text("is damaged")

    answers = [{"body": whole[: len(whole) // 2]}, portal, {"body": whole}]
    page.context.route(url, lambda route: route.fulfill(**answers.pop(0)))
    user.button("Download now").click()
    expect(page.locator(".choice").first).to_contain_text("saved in this browser")
    expect(page.locator("#model-notice")).to_be_hidden()
    assert answers == []


def test_the_catalogue_follows_the_format_and_the_memory_limit(user, page):
    card = page.locator(".choice", has_text="Qwen3.5-0.8B")
    card.click()
    expect(card).to_contain_text(re.compile(r"814 MB download · Q8_0 · [\d.]+ GiB GPU memory"))
    page.get_by_role("radio", name="Q4_K", exact=True).click()
    expect(card).to_contain_text("439 MB download · Q4_K")
    user.set({"GPU memory limit": 0.25})
    expect(page.locator("#model-problem")).to_contain_text("the limit is 256.0 MiB")
    expect(page.get_by_label("Precision")).to_be_hidden()

    page.get_by_text("Another model from Hugging Face").click()
    page.get_by_label("Hugging Face id").fill("<b>tiny</b>")
    user.button("Look up").click()
    expect(page.locator("#lookup-notice")).to_contain_text("'<b>tiny</b>' is not a Hugging Face")

    user.set({"GPU memory limit": ""})
    page.get_by_role("radio", name="As stored").click()
    page.locator(".choice").first.click()
    expect(page.locator("#model-problem")).to_be_hidden()


def test_the_benchmark_has_a_url_and_its_result_can_be_copied(user, page, tiny_url):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("link", name="Device").click()
    expect(page).to_have_url(f"{tiny_url}#/device")
    expect(page.get_by_text("The weights are random")).to_be_visible()
    expect(page.get_by_text("the benchmark will be slow")).to_be_visible()
    user.button("Run benchmark").click()
    user.button("Copy as JSON").click()
    expect(page.get_by_text("Copied.")).to_be_visible()

    report = json.loads(page.evaluate("navigator.clipboard.readText()"))
    shown = float(page.locator("#result-figures dd").first.inner_text().replace(",", ""))
    assert shown == pytest.approx(report["training"]["tokens_per_second"], abs=0.5)
    expect(page.locator("#result-adapter")).to_contain_text(report["adapter"]["name"])
    kernels = [timed["kernel"] for timed in report["training"]["kernels"]]
    assert kernels
    expect(page.locator("#result-tables td:first-child")).to_have_text(kernels)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.go_back()
    expect(user.button("Train")).to_be_visible()


def test_a_run_survives_whatever_happens_to_its_tab(user, new_user, tab, tiny_url):
    """Last, since it closes the tab."""
    first, page, requests = user, tab.page, tab.requests
    page.set_viewport_size({"width": 1280, "height": 720})
    first.choose([{"prompt": SECRET, "completion": SHORT_MARKUP}], f"{SECRET} {SHORT_MARKUP}.jsonl")
    first.set({"Train for": 100_000, "Learning rate": 0.01, "Rank": 16})
    first.button("Train").click()
    first.wait_until_saved(3)

    stop_and_resume(first)
    fill_the_storage(first, tab.set_quota)
    second = new_user(page.context.new_page())
    hand_over(first, second, tiny_url)
    chat_and_delete(second)

    assert {"api/imports", "static/worker.js"} <= {r.url.removeprefix(tiny_url) for r in requests}
    for request in requests:
        assert request.url.removeprefix("blob:").startswith(tiny_url)
        assert SECRET not in f"{request.url} {request.headers} {request.post_data}"
        if request.method != "GET":
            assert request.url in (f"{tiny_url}api/imports", f"{tiny_url}api/plans")
            assert all(x.startswith(("name", "quantize")) for x in request.post_data_json)


def stop_and_resume(user):
    user.button("Stop").click()
    expect(user.status).to_have_text("Stopped")
    stopped_at = user.saved_step()
    expect(user.page.locator("#run-step")).to_have_text(f"{stopped_at} / 100,000")
    expect(user.page.get_by_role("img", name=f"at step {stopped_at}")).to_be_visible()
    user.button("Resume").click()
    user.wait_until_saved(stopped_at + 1)


def fill_the_storage(user, set_quota):
    page, notice = user.page, user.page.locator("#run-notice")
    set_quota(quotaSize=1)
    expect(notice).to_contain_text(re.compile(r"no room for [\d.]+ [kM]B more"))
    expect(page.locator("#run-saved")).to_contain_text("only in memory")
    expect(user.status).to_have_text("Training")
    with zipfile.ZipFile(user.download().path()) as archive:
        assert "adapter_model.safetensors" in {name.split("/")[-1] for name in archive.namelist()}
    set_quota()
    user.go("run")
    expect(notice).to_be_hidden()


def hand_over(first, second, url):
    second.open(f"{url}#/run")
    expect(second.status).to_have_text("Training in another tab")
    expect(second.page.locator("#plan")).to_contain_text("Another tab is training")
    expect(second.button("Resume")).to_be_hidden()
    seen = second.wait_until_saved(second.saved_step() + 1)

    # Mid-step the device goes, and the run stops at its checkpoint with no loss of 0.
    first.page.workers[0].evaluate(LOSE_THE_DEVICE)
    expect(first.page.locator("#run-notice")).to_contain_text("The GPU was lost")
    expect(first.status).to_have_text("Stopped")
    expect(second.status).to_have_text("Stopped")
    kept = first.saved_step()
    assert kept >= seen
    assert float(first.page.locator("#run-loss").inner_text()) > 0

    first.button("Resume").click()
    expect(second.status).to_have_text("Training in another tab")
    first.wait_until_saved(kept + 1)
    first.page.close()
    expect(second.status).to_have_text("Interrupted")
    expect(second.button("Resume")).to_be_enabled()
    assert second.saved_step() > kept


def chat_and_delete(user):
    page = user.page
    user.ask(f"{SECRET} {SHORT_MARKUP}")
    expect(page.locator(".question")).to_have_text(f"{SECRET} {SHORT_MARKUP}")
    expect(page.locator(".answer-text").last).to_contain_text("<")
    expect(page.locator("#run-name")).to_have_text(f"{SECRET} {SHORT_MARKUP}.jsonl")
    assert page.locator("main b").count() == 0
    user.button("New chat").click()
    expect(user.answers).to_have_count(0)

    user.go("runs")
    page.get_by_role("button", name=f"Delete {SECRET}").click()
    page.keyboard.press("Enter")  # the dialog opens on Keep
    page.get_by_role("button", name=f"Delete {SECRET}").click()
    user.button("Delete run").click()
    expect(user.go("run").locator("#run-empty")).to_be_visible()
