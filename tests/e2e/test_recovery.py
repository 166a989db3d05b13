"""A run outlasts a damaged download, its server, a full store or heap, a lost GPU and its tab."""

import re
import zipfile

from playwright.sync_api import expect

LOSE_THE_DEVICE = """() => {
    const original = GPUDevice.prototype.createCommandEncoder;
    GPUDevice.prototype.createCommandEncoder = function () {
        GPUDevice.prototype.createCommandEncoder = original;
        this.destroy();
        return original.call(this);
    };
}"""
SEND_MORE_THAN_THE_HEAP_TAKES = """() => {
    const { grow } = WebAssembly.Memory.prototype;
    WebAssembly.Memory.prototype.grow = () => { throw new RangeError("the heap is full"); };
    const json = JSON.stringify({ type: "choose_file", name: "large.jsonl" });
    try {
        onmessage({ data: { json, buffer: new ArrayBuffer(2 ** 30) } });
    } finally {
        WebAssembly.Memory.prototype.grow = grow;
    }
}"""
# Pyodide does not survive an exception that passes through its own frames.
BREAK_PYTHON = """() => {
    const { now } = Date;
    Date.now = () => { Date.now = now; throw new RangeError("the stack is full"); };
}"""
# A hidden tab gets no frames, and its timers may wait for a minute.
STOP_THE_PAGES_CLOCKS = "() => { window.requestAnimationFrame = window.setTimeout = () => 0; }"


def test_a_run_survives_whatever_happens_to_its_tab(new_user, page, tiny_url):
    devtools = page.context.new_cdp_session(page)

    def set_quota(**size):
        devtools.send("Storage.overrideQuotaForOrigin", {"origin": tiny_url, **size})

    # Chromium asks for the quota again only after 30 s, or once it has written all that it was
    # last allowed. A small allowance from the start lets `fill_the_storage` act at once.
    set_quota(quotaSize=3_000_000)
    first = new_user(page).open(tiny_url)
    for view in ("run", "runs"):
        expect(first.go(view).get_by_role("link", name="Set up a run")).to_be_visible()
    first.go("new")
    first.choose([{"prompt": "hello", "completion": "there"}])
    first.set({"Steps": 100_000})
    damage_the_download(first, tiny_url)
    lose_the_server(first)
    fill_the_heap(first)
    fill_the_storage(first, set_quota)
    second = new_user(page.context.new_page())
    hand_over(first, second, tiny_url)
    break_python(second)


def damage_the_download(user, url):
    expect(user.page.locator("#report")).to_be_visible()
    (model, *_) = user.page.request.get(f"{url}api/models").json()
    (shard,) = user.page.request.get(url + model["manifest_url"]).json()["shards"]
    blob = f"{url}blobs/{shard['sha256']}"
    user.page.context.route(blob, lambda route: route.fulfill(body=bytes(shard["size"])))
    user.press_train()
    expect(user.page.locator("#run-error")).to_contain_text(re.compile("Part 1 of 1.*is damaged"))
    user.page.context.unroute(blob)
    user.button("Resume").click()
    expect(user.status).to_have_text("Training")
    user.wait_until_saved(3)


def lose_the_server(user):
    # Chromium fetches the icon again at each change of view, and would log that it failed.
    everything = re.compile(r"^(?!.*/favicon\.svg$)")
    user.page.context.route(everything, lambda route: route.abort())
    user.wait_until_saved(user.saved_step() + 2)
    user.button("Pause").click()
    user.page.get_by_role("link", name="Chat with it").click()
    user.ask("hello")
    expect(user.answers.last.locator(".answer-text")).not_to_be_empty()
    user.go("run")
    user.button("Resume").click()
    user.wait_until_saved(user.saved_step() + 1)
    user.page.context.unroute(everything)


def fill_the_heap(user):
    user.page.workers[0].evaluate(SEND_MORE_THAN_THE_HEAP_TAKES)
    expect(user.page.locator("#page-notice")).to_contain_text("This tab ran out of memory")
    user.wait_until_saved(user.saved_step() + 1)


def fill_the_storage(user, set_quota):
    page, warnings = user.page, user.page.locator("#run-warnings")
    set_quota(quotaSize=1)
    expect(warnings).to_contain_text(re.compile(r"no room for [\d.]+ [kM]B more"))
    expect(page.locator("#run-saved")).to_contain_text("only in memory")
    expect(user.status).to_have_text("Training")
    with zipfile.ZipFile(user.download().path()) as archive:
        assert "adapter_model.safetensors" in {name.split("/")[-1] for name in archive.namelist()}

    # The model gave way to the checkpoints, and now there is no room to keep it again.
    user.go("run")
    user.button("Pause").click()
    expect(user.status).to_have_text("Paused")
    user.go("device")
    user.button("Free GPU memory").click()
    user.go("run")
    user.button("Resume").click()
    no_room = re.compile(r"no room for \d+ kB more \(.* used\)\. The model still works")
    expect(page.locator("#run-notice")).to_contain_text(no_room)
    expect(warnings).to_contain_text("could not be saved")
    set_quota()
    expect(warnings).to_be_hidden()


def hand_over(first, second, url):
    second.open(f"{url}#/run")
    expect(second.status).to_have_text("Training in another tab")
    expect(second.button("Resume")).to_be_hidden()
    seen = second.wait_until_saved(second.saved_step() + 1)

    # Mid-step the device goes, and the run stops at its checkpoint with no loss of 0.
    first.page.workers[0].evaluate(LOSE_THE_DEVICE)
    for user in (first, second):
        expect(user.page.locator("#run-error")).to_contain_text("The GPU was lost")
        expect(user.status).to_have_text("Failed")
    kept = first.saved_step()
    assert kept >= seen
    assert float(first.page.locator("#run-loss").inner_text()) > 0

    first.button("Resume").click()
    first.page.evaluate(STOP_THE_PAGES_CLOCKS)
    expect(second.status).to_have_text("Training in another tab")
    second.wait_until_saved(kept + 2)
    first.page.close()
    expect(second.status).to_have_text("Interrupted")
    expect(second.button("Resume")).to_be_enabled()


def break_python(user):
    user.check_guards()
    (worker,) = user.page.workers
    worker.evaluate(BREAK_PYTHON)
    with worker.expect_event("close"):  # and with it go its locks
        user.button("Resume").click()
    stopped = re.compile("Python has stopped.*the stack is full", re.DOTALL)
    expect(user.page.locator("#page-notice")).to_contain_text(stopped)
    user.errors.clear()
