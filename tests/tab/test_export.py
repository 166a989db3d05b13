"""The Export view's logic: exports, imported adapters, and runs that move between hosts."""

import asyncio
import io
import sys
import zipfile

import numpy as np

from tiny_runs import random_lora
from tunetab.formats.peft import read_peft, write_peft
from tunetab.models.config import read_config
from tunetab.tab import commands
from tunetab.tab.adapter_import import AdapterImport, ImportAdapter
from tunetab.tab.backups import BackUpRun, RestoreRun
from tunetab.tab.export_messages import ExportForm, StartExport
from tunetab.tab.new_run.messages import Upload
from tunetab.tab.run_messages import ResumeRun
from tunetab_server.commands._run_folder import RunFolder


def unzip(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


async def result_of(tab, **options):
    tab.latest.pop(ExportForm, None)
    files = unzip(await tab.download(**options))
    await tab.until(lambda: getattr(tab.latest.get(ExportForm), "result", None))
    return files, tab.latest[ExportForm].result


async def finish_in(tab, area, command, attachment=b""):
    """Sends the command, and gives the message with which its area ends."""
    tab.notices[area] = "waiting"
    tab.send(command, attachment)
    await tab.until(lambda: tab.notices[area] != "waiting")
    await tab.until(lambda: not tab.app.shell.area(area).busy)
    return tab.notices[area]


async def command_line(*arguments):
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "tunetab_server", *arguments
    )
    assert await process.wait() == 0


def test_an_export_can_be_cancelled_and_outlasts_a_busy_gpu_a_full_store_and_a_lost_model(
    in_browser,
):
    @in_browser
    async def story(browser):
        tab = await browser.open()
        await tab.start(
            duration=2,
            by_key={"save.dtype": "f16", "sample.prompts": "cat", "sample.sample_steps": 1},
        )
        await tab.reach("finished")
        tab.go("export")
        files, result = await result_of(tab, format="gguf", system_prompt="no")
        assert b'SYSTEM """no"""' in files["Modelfile"]
        assert (result.file, result.check.passed) == ("rows-gguf.zip", True)
        assert result.check.comparison.question == "cat"
        # The verdict stays when the form moves to another step, as it does while a run trains.
        tab.go("export", step="1")
        await tab.until(lambda: tab.latest[ExportForm].step == 1)
        assert tab.latest[ExportForm].result == result
        tab.go("export", step="9")
        await tab.until(lambda: tab.latest[ExportForm].mismatch)
        assert "This is step 2" in tab.latest[ExportForm].mismatch

        tab.files.clear()
        tab.send(StartExport(format="merged"))
        await tab.until(lambda: browser.scratch_files)
        tab.send(commands.Cancel("export"))
        await tab.until(lambda: "export" not in tab.waits)
        assert (tab.files, browser.scratch_files) == ([], set())

        browser.quota = browser.used
        async with tab.app.shell.gpu.hold("Busy."):
            files, result = await result_of(tab, format="merged")
        assert b'"content": "yes"' in files["chat_template.jinja"]
        assert result.warnings == ["It could not be run to check it. Busy."]

        await tab.app.shell.cache.clear()
        for blob in browser.store.blobs.folder.iterdir():
            blob.unlink()
        files, result = await result_of(tab)
        assert b'"F16"' in files["adapter_model.safetensors"]
        assert "system prompt are left out" in result.warnings[0]


def test_an_imported_adapter_is_a_run_that_exports_as_it_came(in_browser):
    @in_browser
    async def story(browser):
        tab = await browser.open()
        model = tab.latest[AdapterImport].suggested
        config = read_config((await tab.app.shell.catalog.variants(model)).choose(None).config)
        adapter = random_lora(config, rslora=True)

        async def upload(files):
            listed = [Upload(name, len(data)) for name, data in files.items()]
            command = ImportAdapter(model, listed)
            return await finish_in(tab, "import", command, b"".join(files.values()))

        files = write_peft(adapter, base_model="elsewhere")
        dora = files["adapter_config.json"].replace(b'"bias"', b'"use_dora": true, "bias"')
        assert "use_dora" in await upload(files | {"adapter_config.json": dora})
        assert not tab.runs
        assert await upload(files) is None
        await tab.until(lambda: tab.latest[AdapterImport].imported)
        assert tab.runs["Imported adapter"].phase == "imported"
        tab.go("export", run=tab.latest[AdapterImport].imported)
        exported = read_peft(unzip(await tab.download()))
        assert exported.scale == adapter.scale
        np.testing.assert_equal(exported.pairs, adapter.pairs)


def test_a_run_goes_from_the_tab_to_the_command_line_and_back(in_browser, tmp_path, monkeypatch):
    monkeypatch.setenv("TUNETAB_HOME", str(tmp_path))  # the server's store, with its small shards

    @in_browser
    async def story(browser):
        tab = await browser.open()
        await tab.start(
            duration=6, by_key={"save.max_step_saves_to_keep": 6, "network.dropout": 0.1}
        )
        await tab.reach("finished")
        unbroken = read_peft(unzip(await tab.download()))
        await finish_in(tab, "backup", BackUpRun(tab.run.id))
        (tmp_path / "tab.tunetab").write_bytes(tab.files[-1])

        # Each host is left with a part of the steps to make.
        folder = RunFolder(tmp_path / "run")
        await command_line("restore", tmp_path / "tab.tunetab", "--out", folder.path)
        for step in (3, 4, 5, 6):
            await folder.checkpoints.delete(step)
        await command_line("train", "--out", folder.path, "--resume")
        for step in (5, 6):
            await folder.checkpoints.delete(step)
        await command_line("backup", folder.path, "--out", tmp_path / "run.tunetab")

        data = (tmp_path / "run.tunetab").read_bytes()
        assert "damaged" in await finish_in(tab, "backup", RestoreRun("cut"), data[:-50])
        notice = await finish_in(tab, "backup", RestoreRun("run.tunetab"), data)
        assert notice == "Restored as run, at step 4."
        await tab.until(lambda: "run" in tab.runs)
        restored = tab.runs["run"]
        assert restored.phase == "paused"
        first, copy = (tab.app.shell.runs.get(tab.runs[x].id).record for x in ("rows", "run"))
        assert (copy.objective, copy.settled) == ("sft", first.settled)
        tab.send(ResumeRun(restored.id))
        await tab.until(lambda: tab.runs["run"].phase == "finished")
        tab.go("export", run=restored.id)
        np.testing.assert_equal(read_peft(unzip(await tab.download())).pairs, unbroken.pairs)
