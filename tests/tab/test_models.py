import asyncio

from tunetab.tab import commands
from tunetab.tab.model_cache import CachedSource
from tunetab.tab.new_run import messages
from tunetab.tab.run_messages import PauseRun, ResumeRun


def is_cached(tab):
    return tab.latest[messages.Models].models[0].cached


def blobs_fetched(browser):
    return [url.removeprefix("blobs/") for url in browser.fetched if url.startswith("blobs/")]


def test_only_a_damaged_blob_of_the_cache_is_fetched_again(in_browser, tiny_folder):
    @in_browser
    async def story(browser):
        tab = await browser.open()
        tab.send(messages.DownloadModel())
        await tab.until(lambda: is_cached(tab))
        shard = browser.store.open(tiny_folder).manifest.shards[1]
        cache = browser.databases["tunetab-models"]
        whole, cache["blobs", shard.sha256] = cache["blobs", shard.sha256], bytes(shard.size)
        browser.fetched.clear()

        await tab.start(duration=1)
        await tab.reach("finished")
        assert blobs_fetched(browser) == [shard.sha256]
        assert cache["blobs", shard.sha256] == whole


def test_a_blob_damaged_on_the_server_is_imported_again(in_browser, tiny_folder):
    @in_browser
    async def story(browser):
        shard = browser.store.open(tiny_folder).manifest.shards[1]
        tab = await browser.open()
        browser.store.blobs.path(shard.sha256).write_bytes(bytes(shard.size))
        tab.send(messages.DownloadModel())
        await tab.until(lambda: is_cached(tab) or tab.notices.get("model"))
        assert is_cached(tab)


def test_a_full_cache_does_not_stop_training(in_browser):
    @in_browser
    async def story(browser):
        browser.quota = 70_000  # room for a small run, and not for the model
        tab = await browser.open()
        await tab.start(duration=1, rank=1)
        await tab.reach("finished")
        assert "The model still works" in tab.notices["run"]
        assert not tab.run.unsaved


def test_the_next_shards_are_fetched_while_one_is_in_use(in_browser, tiny_folder):
    @in_browser
    async def story(browser):
        model = browser.store.open(tiny_folder)
        shell = (await browser.open()).app.shell
        source = CachedSource(model.manifest, shell.cache, shell.area("model"))
        assert await source.read_shard(0) == await model.read_shard(0)
        assert blobs_fetched(browser) == [shard.sha256 for shard in model.manifest.shards[:4]]
        await source.aclose()


def test_an_import_can_be_cancelled_and_started_again(in_browser):
    @in_browser
    async def story(browser):
        tab = await browser.open()
        browser.network.clear()
        tab.send(messages.ChooseExample("cafe-orders"))
        await tab.until(lambda: tab.plan.waiting_for == "Waiting for the model.")
        tab.send(commands.Cancel("model"))
        await tab.until(lambda: not tab.plan.waiting_for)
        assert tab.latest[messages.Models].can_download
        assert not browser.store.models()

        browser.network.set()
        tab.send(messages.DownloadModel())
        await tab.until(lambda: tab.plan.size and is_cached(tab))


def test_train_pressed_before_the_model_is_here_starts_the_run(in_browser, monkeypatch):
    """Even if the data is checked without a pause, and then again for its held-out rows."""
    monkeypatch.setattr("tunetab.text.steps._SECONDS_BETWEEN_PAUSES", 1000)

    @in_browser
    async def story(browser):
        tab = await browser.open()
        browser.network.clear()
        tab.send(messages.UsePreset(short=False))
        tab.send(commands.ChooseFile("rows.jsonl"), b"".join(map(numbered_row, range(30))))
        await tab.until(lambda: tab.plan.waiting_for == "Waiting for the model.")
        tab.send(messages.Train())
        await tab.until(lambda: tab.plan.launching)

        browser.network.set()
        await tab.until(lambda: not tab.plan.launching)
        assert len(tab.app.shell.runs.all) == 1


def numbered_row(number):
    return b'{"prompt": "%d", "completion": "yes"}\n' % number


def test_stopping_while_the_model_loads_frees_the_gpu(in_browser):
    @in_browser
    async def story(browser):
        tab = await browser.open()
        await tab.prepare(duration=1)
        allocated = browser.device.allocated_bytes
        browser.network.clear()
        tab.send(messages.Train())
        await tab.until(lambda: tab.waits.get("run") == "Loading the model")
        await asyncio.sleep(0)
        tab.send(PauseRun())
        await tab.reach("paused")
        assert browser.device.allocated_bytes == allocated

        browser.network.set()
        tab.send(ResumeRun(tab.run.id))
        await tab.reach("finished")
