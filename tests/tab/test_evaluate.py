"""The Evaluate and Device views' Python. tests/commands/test_evaluate.py checks the scores."""

import pytest

from tunetab.formats.quantization.settings import Quantization
from tunetab.tab.commands import Cancel
from tunetab.tab.device import DeleteCachedModel, Storage
from tunetab.tab.evaluate import Evaluate, Evaluation
from tunetab.tab.model_cache import CachedSource
from tunetab.tab.run_messages import DeleteRun


def test_held_out_rows_score_as_in_training_and_a_cancel_keeps_what_is_done(in_browser):
    @in_browser
    async def story(browser):
        tab = await browser.open()
        rows = "\n".join(f"{number},the door" for number in range(40))
        file = "rows.csv", f"prompt,completion\n{rows}".encode()
        await tab.start(file=file, duration=2, by_key={"train.validation_fraction": 0.1})
        await tab.reach("finished")
        shell = tab.app.shell
        await tab.until(lambda: shell.gpu.holder is None)
        allocated = browser.device.allocated_bytes

        def shown():
            return tab.latest.get(Evaluation)

        tab.go("evaluate")
        tab.send(Evaluate("held_out", {"answers": "false"}))
        await tab.until(lambda: shown() and shown().summary and not shown().running)
        state = await shell.runs.get(tab.run.id).state()
        assert shown().summary.adapter.loss == pytest.approx(state.validations[-1].loss, rel=1e-5)
        assert (shown().summary.rows, shown().sources[0]) == (4, "held_out")

        tab.send(Evaluate("training", {"n_predict": "2"}))
        await tab.until(lambda: shown().summary and shown().summary.rows == 16)
        tab.send(Cancel("evaluate"))
        await tab.until(lambda: not shown().running)
        assert 16 <= shown().summary.rows < shown().caption.asked == 36
        assert (browser.device.allocated_bytes, shell.gpu.obstacle) == (allocated, None)

        tab.go("evaluate", run=tab.run.id)
        tab.send(DeleteRun(tab.run.id))
        await tab.until(lambda: shown().mismatch)
        assert (shown().subject, shown().summary) == (None, None)


def test_deleting_one_format_of_a_model_leaves_the_other_whole(in_browser, tiny_folder):
    @in_browser
    async def story(browser):
        tab = await browser.open()
        cache, manifests = tab.app.shell.cache, []
        for quantize in (False, "q8_0"):
            model = browser.store.open(tiny_folder, quantization=Quantization(quantize=quantize))
            source = CachedSource(model.manifest, cache, tab.app.shell.area("model"))
            for name in model.manifest.files:
                await source.read_file(name)
            for index in range(len(model.manifest.shards)):
                await source.read_shard(index)
            manifests.append(model.manifest)
        tab.go("device")
        await tab.until(lambda: Storage in tab.latest)
        larger, smaller = tab.latest[Storage].models
        assert [larger.size, smaller.size] == [manifest.download_size for manifest in manifests]

        tab.send(DeleteCachedModel(larger.id))
        await tab.until(lambda: tab.latest[Storage].models == [smaller])
        blobs = [
            x for (store, _), x in browser.databases["tunetab-models"].items() if store == "blobs"
        ]
        assert sum(map(len, blobs)) == smaller.size
