import json
import shutil
from functools import partial

import pytest
from msgspec.structs import replace

from chatting import ask
from tunetab.formats.manifest import read_manifest
from tunetab.formats.quantization.settings import Quantization
from tunetab.tab.new_run import messages
from tunetab.training.job import read_job
from tunetab.training.trainer import Trainer

QWEN, SMOLLM2 = "Qwen/Qwen3.5-0.8B", "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize(("software", "default"), [(True, SMOLLM2), (False, QWEN)])
def test_the_default_model_suits_the_gpu(in_browser, monkeypatch, software, default):
    @partial(in_browser, offer=False)
    async def story(browser):
        adapter = replace(browser.device.adapter, software=software)
        monkeypatch.setattr(browser.device, "adapter", adapter)
        assert (await browser.open()).chosen.name == default


def test_published_models_have_both_sizes_with_no_network_and_no_allocation(
    in_browser, hub, monkeypatch
):
    @partial(in_browser, offer=False)
    async def story(browser):
        monkeypatch.setattr(browser.device, "create_buffer", None)
        tab = await browser.open()
        assert not any(card.memory for card in tab.cards.values())
        # The weights as docs/models.md lists them, and the tokenizers.
        expected = [801 + 13, 269 + 2, 724 + 2, 634 + 11, 2002 + 13]
        assert [card.size / 1e6 for card in tab.cards.values()] == pytest.approx(expected, abs=1)

        tab.send(messages.SelectModel(QWEN))
        await tab.until(lambda: any(card.memory for card in tab.cards.values()))
        assert [name for name, card in tab.cards.items() if card.memory] == [QWEN]
        await tab.until(lambda: all(card.memory for card in tab.cards.values()))
        assert all(card.memory.size > card.size for card in tab.cards.values())
        q8_0 = tab.chosen
        assert (q8_0.format, round(q8_0.original_size / 1e6)) == ("q8_0", 1506 + 13)

        tab.send(messages.SelectFormat("q4_k"))
        await tab.until(lambda: tab.chosen.format == "q4_k" and tab.chosen.memory)
        assert round(tab.chosen.size / 1e6) == 426 + 13
        saved = q8_0.memory.size - tab.chosen.memory.size
        assert saved == pytest.approx(q8_0.size - tab.chosen.size, rel=0.02)

        tab.set(memory_limit=0.3)
        await tab.until(lambda: tab.chosen.memory and tab.chosen.memory.problem)
        assert "the limit is 307.2 MiB" in tab.chosen.memory.problem
        assert not any(browser.store.home.glob("models/*"))


def test_a_format_is_kept_from_import_to_resume_and_chat(in_browser, tiny_folder, monkeypatch):
    trainers, create = [], Trainer.create

    async def recording(*args, **options):
        trainers.append(await create(*args, **options))
        return trainers[-1]

    monkeypatch.setattr(Trainer, "create", recording)

    @in_browser
    async def story(browser):
        tab = await browser.open()
        await tab.prepare(duration=5, batch_size=7)
        await tab.settle(messages.SelectFormat("q4_k"))
        await tab.until(lambda: tab.chosen.memory)
        card = tab.chosen
        tab.send(messages.Train())
        await tab.until(lambda: tab.saved_step >= 2)
        await tab.close()
        assert tab.saved_step < 5

        q4_k = browser.store.open(tiny_folder, quantization=Quantization(quantize="q4_k")).manifest
        assert q4_k.fingerprint != browser.store.open(tiny_folder).manifest.fingerprint
        assert (card.size, card.memory.size) == (q4_k.download_size, trainers[0].plan.total_bytes)
        held = {key.split("/")[-1]: x for (_, key), x in browser.databases["tunetab-runs"].items()}
        assert read_job(held["job.yaml"]).process.model.quantize == "q4_k"
        assert read_manifest(held["manifest.json"]) == q4_k

        # With the weights gone from both ends, the resume has to ask for the same format again.
        browser.databases["tunetab-models"].clear()
        shutil.rmtree(browser.store.home)
        tab = await browser.open()
        await tab.reach("finished")
        await tab.until(lambda: tab.app.shell.gpu.holder is None)
        assert tab.chosen.format == "q4_k"
        wishes = [tab.app.shell.catalog.as_wish(tab.chosen.name, x) for x in ("stored", "q4_k")]
        assert wishes == [None, "q4_k"]
        assert [trainer.model.fingerprint for trainer in trainers] == [q4_k.fingerprint] * 2

        # The run's chat keeps the model that is loaded, whatever the next run is to use.
        tab.send(messages.SelectFormat("stored"))
        assert (await ask(tab, "cat"))["tuned"].ending != "failed"
        assert trainers[-1].model.embedding.parts[0].storage.buffer is not None


def test_a_typed_id_shows_its_sizes_before_any_weight_is_fetched(in_browser, hub, tiny_folder):
    hub.repos["someone/tiny"] = tiny_folder

    @in_browser
    async def story(browser):
        tab = await browser.open()
        await tab.prepare()
        tab.send(messages.AddModel(" someone/tiny "))
        await tab.until(lambda: tab.chosen.name == "someone/tiny" and tab.chosen.memory)
        size = tab.chosen.size
        assert tab.latest[messages.Models].planned_length is None  # it is still for the data
        assert tab.data.needs_model
        assert "model.safetensors" not in dict(hub.downloads)

        tab.send(messages.DownloadModel())
        await tab.until(lambda: tab.chosen.cached and tab.plan.size)
        assert browser.store.open("someone/tiny").manifest.download_size == size
        assert (await browser.open()).cards["someone/tiny"].cached


def test_an_id_that_cannot_be_used_is_explained(in_browser, hub, tiny_folder, tmp_path):
    other = shutil.copytree(tiny_folder, tmp_path / "other")
    (other / "config.json").write_text(json.dumps({"model_type": "mamba"}))
    hub.repos |= {"someone/other": other, "someone/gated": tiny_folder}
    refusals = {
        "": "Type a model's id",
        "tiny": "'tiny' is not a Hugging Face model id",
        "someone/absent": "someone/absent was not found",
        "someone/other": "mamba",
        "someone/gated": "someone/gated is gated",
    }

    @in_browser
    async def story(browser):
        tab = await browser.open()
        for name, message in refusals.items():
            hub.gated, tab.notices["lookup"] = "gated" in name, None
            tab.send(messages.AddModel(name))
            await tab.until(lambda: tab.notices["lookup"])
            assert message in tab.notices["lookup"]
            assert name not in tab.cards
        assert tab.latest[messages.Models].selected == str(tiny_folder)
