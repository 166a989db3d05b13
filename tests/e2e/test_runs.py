"""A run's life in real tabs. One story, because each new device takes seconds to compile."""

import re
import zipfile
from functools import partial

from playwright.sync_api import expect

SECRET = "quince"
MARKUP = "<b>x</b>"
LOSE_THE_DEVICE = """() => {
    const original = GPUDevice.prototype.createCommandEncoder;
    GPUDevice.prototype.createCommandEncoder = function () {
        GPUDevice.prototype.createCommandEncoder = original;
        this.destroy();
        return original.call(this);
    };
}"""


def test_a_run_survives_whatever_happens_to_its_tab(new_user, page, tiny_url):
    requests = []
    # Playwright cannot take a built-in method as a listener.
    page.context.on("request", partial(list.append, requests))
    first = new_user(page).open(tiny_url)
    # Chromium asks for the quota again only after 30 s, or once it has written all that it was
    # last allowed. So a small allowance from the start lets `fill_the_storage` act at once.
    devtools = page.context.new_cdp_session(page)
    devtools.send("Storage.overrideQuotaForOrigin", {"origin": tiny_url, "quotaSize": 3_000_000})
    first.choose([{"prompt": SECRET, "completion": MARKUP}], f"{SECRET} {MARKUP}.jsonl")
    first.set({"Train for": 100_000, "Learning rate": 0.01})
    first.button("Train").click()
    first.wait_until_saved(3)

    stop_and_resume(first)
    fill_the_storage(first, devtools, tiny_url)
    second = new_user(page.context.new_page())
    hand_over(first, second, tiny_url)
    chat_and_delete(second)

    assert {"api/imports", "static/worker.js"} <= {r.url.removeprefix(tiny_url) for r in requests}
    for request in requests:
        assert request.url.removeprefix("blob:").startswith(tiny_url)
        assert SECRET not in f"{request.url} {request.headers} {request.post_data}"
        if request.method != "GET":
            assert request.url in (f"{tiny_url}api/imports", f"{tiny_url}api/plans")
            assert request.post_data_json.keys() == {"name", "quantize"}


def stop_and_resume(user):
    user.button("Stop").click()
    expect(user.status).to_have_text("Stopped")
    stopped_at = user.saved_step()
    expect(user.page.locator("#run-step")).to_have_text(f"{stopped_at} / 100,000")
    expect(user.page.get_by_role("img", name=f"at step {stopped_at}")).to_be_visible()
    user.button("Resume").click()
    user.wait_until_saved(stopped_at + 1)


def fill_the_storage(user, devtools, url):
    page, notice = user.page, user.page.locator("#run-notice")
    devtools.send("Storage.overrideQuotaForOrigin", {"origin": url, "quotaSize": 1})
    expect(notice).to_contain_text(re.compile(r"no room for [\d.]+ [kM]B more"))
    expect(page.locator("#run-saved")).to_contain_text("only in memory")
    expect(user.status).to_have_text("Training")
    with zipfile.ZipFile(user.download().path()) as archive:
        assert "adapter_model.safetensors" in {name.split("/")[-1] for name in archive.namelist()}
    devtools.send("Storage.overrideQuotaForOrigin", {"origin": url})
    expect(notice).to_be_hidden()


def hand_over(first, second, url):
    second.open(url)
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
    user.ask(f"{SECRET} {MARKUP}")
    expect(page.locator(".question")).to_have_text(f"{SECRET} {MARKUP}")
    expect(page.locator(".answer-text")).to_contain_text("<")
    expect(page.locator("#run-title")).to_have_text(f"{SECRET} {MARKUP}.jsonl")
    assert page.locator("main b").count() == 0
    user.button("Clear").click()
    expect(user.answers).to_have_count(0)

    page.get_by_role("button", name=f"Delete {SECRET}").click()
    page.keyboard.press("Enter")  # the dialog opens on Keep
    page.get_by_role("button", name=f"Delete {SECRET}").click()
    user.button("Delete run").click()
    expect(page.locator("#run-empty")).to_be_visible()
