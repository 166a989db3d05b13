"""The page's Python on a site, which has fixed models and perhaps an adapter."""

from starlette.testclient import TestClient

from chatting import open_chat, setup_of
from tiny_runs import random_lora
from tunetab.formats.quantization.settings import Quantization
from tunetab.models.config import read_config
from tunetab.tab.commands import Cancel
from tunetab.tab.new_run.messages import AddModel
from tunetab.tab.site import KeepModel, ModelKeeping
from tunetab_server.app import create_shared_app
from tunetab_server.publishing.publication import Publication


def publish(browser, folder, *, seed=None, thinking=False, **quantization):
    model = browser.store.open(folder, quantization=Quantization(**quantization))
    publication = Publication()
    config = read_config(model.manifest.config)
    adapter = None if seed is None else random_lora(config, seed=seed)
    publication.add(model, adapter=adapter, thinking=thinking)
    app = create_shared_app(publication, browser.store.blobs)
    browser.client = TestClient(app, base_url="http://127.0.0.1")
    return model


def test_a_new_adapter_replaces_the_old_one_and_the_visitors_runs_stay(in_browser, tiny_folder):
    async def story(browser):
        async def visit():
            tab = await browser.open()
            await tab.close()
            assert not any(tab.notices.values())
            return {name: run.id for name, run in tab.runs.items()}

        publish(browser, tiny_folder, seed=0, quantize="q8_0")
        tab = await browser.open()
        await tab.start(duration=1)
        await tab.reach("finished")
        await tab.close()
        first = await visit()
        demo = first.pop("This site's adapter")
        assert (demo.startswith("site-"), list(first.values())) == (True, [tab.run.id])

        publish(browser, tiny_folder, seed=1, quantize="q8_0")
        second = await visit()
        assert second.pop("This site's adapter") != demo
        publish(browser, tiny_folder)
        assert await visit() == second == first

    in_browser(story)


def test_the_chat_of_a_sites_adapter_thinks_as_it_was_trained(in_browser, tiny_folder):
    async def story(browser):
        for thinking in (True, False):
            publish(browser, tiny_folder, seed=0, thinking=thinking)
            tab = await browser.open()
            await open_chat(tab, run=tab.runs["This site's adapter"].id)
            assert setup_of(tab).settings.thinking == thinking
            await tab.close()

    in_browser(story)


def test_keeping_the_model_can_be_cancelled_and_no_other_is_imported(in_browser, tiny_folder):
    async def story(browser):
        model = publish(browser, tiny_folder)
        tab = await browser.open()

        async def reach(state):
            await tab.until(lambda: tab.latest.get(ModelKeeping) == ModelKeeping(state))

        browser.network.clear()
        tab.send(KeepModel())
        await reach("coming")
        tab.send(Cancel("site"))
        await reach("absent")
        browser.network.set()
        browser.fetched.clear()
        tab.send(KeepModel())
        await tab.start(duration=1)  # which needs the same shards meanwhile
        await tab.reach("finished")
        await reach("kept")
        shards = [f"blobs/{shard.sha256}" for shard in model.manifest.shards]
        assert [url for url in browser.fetched if url in shards] == shards

        tab.send(AddModel("someone/else"))
        await tab.until(lambda: tab.notices.get("lookup"))
        assert "cannot import someone/else" in tab.notices["lookup"]

    in_browser(story)
