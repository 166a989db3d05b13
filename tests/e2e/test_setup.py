"""The page before any training: support, data, settings and downloads."""

import json
import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'


@pytest.fixture(scope="module")
def page(browser, browser_config):
    """One tab for the module, because Python takes seconds to start."""
    with closing(browser.new_context()) as context:
        context.set_default_timeout(1000 * browser_config.PAGE_TIMEOUT_SECONDS)
        yield context.new_page()


@pytest.fixture
def user(new_user, page, tiny_url):
    user = new_user(page)
    return user if page.url == tiny_url else user.open(tiny_url)


def test_a_software_gpu_is_named_and_gets_a_short_run(user, page):
    expect(page.locator("#device")).to_have_text("Software GPU")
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
    assert page.evaluate("document.documentElement.scrollWidth") == 390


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


def test_the_benchmark_has_a_url_and_its_result_can_be_copied(user, page, tiny_url):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("link", name="Benchmark").click()
    expect(page).to_have_url(f"{tiny_url}benchmark")
    assert page.request.get(page.url).text() == page.request.get(tiny_url).text()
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
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.go_back()
    expect(user.button("Train")).to_be_visible()
