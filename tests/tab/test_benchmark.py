import re

from chatting import ask
from tunetab.formats.quantization.settings import Quantization
from tunetab.models.model import Model
from tunetab.tab import commands
from tunetab.tab.benchmark import RunBenchmark


async def measure(tab, *request):
    tab.send(RunBenchmark(*request))
    await tab.until(lambda: not tab.benchmark.can_run)
    await tab.until(lambda: tab.benchmark.can_run)
    assert tab.notices["benchmark"] is None
    return tab.benchmark.report


def test_both_tasks_run_on_random_weights_and_free_the_gpu(in_browser, tiny_folder):
    @in_browser
    async def story(browser):
        tab, allocated = await browser.open(), browser.device.allocated_bytes
        await ask(tab, "cat")  # leaves a model loaded, which must not be counted
        report = await measure(tab, str(tiny_folder), "train", "q8_0")
        assert browser.device.allocated_bytes == allocated
        q8_0 = browser.store.open(tiny_folder, quantization=Quantization(quantize="q8_0"))
        assert report.weight_bytes == Model(browser.device, q8_0.manifest).memory.size
        assert (report.random_weights, report.adapter) == (True, browser.device.adapter)
        assert report.training.losses[-1] < report.training.losses[0]
        assert bool(report.training.kernels) == ("timestamp-query" in report.adapter.features)

        report = await measure(tab, str(tiny_folder), "generate")
        assert (report.training, tab.benchmark.format) == (None, "stored")
        assert report.generation.variants["greedy"].decode_steps > 0
        assert browser.device.allocated_bytes == allocated


def test_a_benchmark_and_a_run_never_share_the_gpu(in_browser, tiny_folder):
    @in_browser
    async def story(browser):
        tab, other = await browser.open(), await browser.open()
        await tab.prepare(duration=1000)
        allocated = browser.device.allocated_bytes
        benchmark = RunBenchmark(str(tiny_folder), "train")
        tab.send(benchmark)
        await tab.train()
        assert "A benchmark is running" in tab.run.waiting_for
        assert re.match("Preparing|Loading|Compiling|Warming|Timing", tab.waits["benchmark"])
        assert "tunetab-training" in await other.held_locks()
        browser.network.clear()
        tab.send(commands.Cancel("benchmark"))
        await tab.until(lambda: tab.waits.keys() == {"run"})
        assert tab.benchmark.report is None
        assert browser.device.allocated_bytes == allocated

        browser.network.set()
        for each in (tab, other):
            await each.until(lambda each=each: each.benchmark.obstacle)
            each.send(benchmark)
        await tab.until(lambda: len(tab.steps) > 1)
        assert (tab.notices["benchmark"], other.notices.get("benchmark")) == (None, None)
