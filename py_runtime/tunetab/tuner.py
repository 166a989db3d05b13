"""Training and chatting in a few lines, alike in Pyodide and in CPython."""

import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.manifest import ModelSource
from tunetab.formats.peft import read_peft
from tunetab.formats.settings import with_settings
from tunetab.generation.generator import Generator
from tunetab.generation.prompts import Messages, first_turn
from tunetab.generation.reasoning import with_thinking
from tunetab.gpu.device import Device
from tunetab.models.model import Model, load_model
from tunetab.progress import OnProgress
from tunetab.text.chat import ChatFormat
from tunetab.training.events import Stepped, Warned
from tunetab.training.inputs import RunInputs
from tunetab.training.job import Job, Process
from tunetab.training.preparation import prepare_run
from tunetab.training.run import TrainingRun
from tunetab.training.sections import DatasetSettings

_IN_BROWSER = sys.platform == "emscripten"
_ROWS = "rows.jsonl"
# The rest of a job is about files, folders and the choice of model.
_SECTIONS = ("train.", "network.", "objective.", "datasets[0].")


class Tuner:
    """One model on the GPU, and the adapter that was last trained for it."""

    def __init__(self, model: Model, chat: ChatFormat, resources: ExitStack) -> None:
        self.adapter: dict[str, bytes] | None = None  # the files of a PEFT folder, by name
        self._model = model
        self._chat = chat
        self._resources = resources
        self._generator: Generator | None = None
        self._system_prompt: str | None = None
        self._thinking = False
        resources.callback(self._release_generator)

    @classmethod
    async def open(
        cls,
        source: ModelSource | str,
        *,
        device: Device | None = None,
        on_progress: OnProgress | None = None,
    ) -> Self:
        """In Pyodide, `source` may be the URL of a folder that `tunetab site` wrote."""
        if isinstance(source, str):
            source = await _open_site(source)
        chat = await ChatFormat.load(source)
        with ExitStack() as resources:
            if device is None:
                device = await _open_device()
                resources.callback(device.close)
            model = await load_model(device, source, on_progress=on_progress)
            resources.callback(model.dispose)
            return cls(model, chat, resources.pop_all())

    async def train(
        self,
        rows: Sequence[Mapping[str, Any]],
        settings: Mapping[str, object] | None = None,
        *,
        on_step: Callable[[Stepped], object] | None = None,
        allow_code: bool = False,
    ) -> None:
        """Trains a new adapter on rows as a JSONL file has them, under a job's `--set` keys."""
        inputs = _read_inputs(rows, settings or {})
        prepared = await prepare_run(inputs, self._model.config, self._chat, allow_code=allow_code)
        report = prepared.data.datasets[_ROWS].report
        if report.dropped or report.cut or report.warnings or report.format_note:
            warnings.warn(report.summary(), stacklevel=2)
        self._release_generator()
        run = await TrainingRun.create(self._model, prepared)
        try:
            async for event in run.events():
                if isinstance(event, Stepped) and on_step is not None:
                    on_step(event)
                elif isinstance(event, Warned):
                    warnings.warn(event.message, stacklevel=2)
            self.adapter = await run.export_adapter()
            self._system_prompt = prepared.data.system_prompt
            self._thinking = prepared.data.thinking
        finally:
            run.dispose()
            self._release_generator()  # one that was made meanwhile has the earlier adapter

    async def chat(self, prompt: str | Messages, **params: object) -> str:
        """Text is a user's message, under the rows' system prompt. `params` are `generate`'s."""
        if isinstance(prompt, str):
            prompt = first_turn(prompt, system=self._system_prompt)
        if self._generator is None:
            adapter = read_peft(self.adapter) if self.adapter else None
            self._generator = await Generator.create(self._model, self._chat, adapter)
        params = with_thinking(params, trained=self._thinking)
        return (await self._generator.complete(prompt, params)).text

    def close(self) -> None:
        self._resources.close()

    def _release_generator(self) -> None:
        if self._generator is not None:
            self._generator.dispose()
        self._generator = None


def _read_inputs(rows: Sequence[Mapping[str, Any]], settings: Mapping[str, object]) -> RunInputs:
    if not isinstance(rows, list | tuple):
        raise TunetabError(f"The rows must be a list of dicts, not {type(rows).__name__}.")
    for key in settings:
        if not key.startswith(_SECTIONS) or key.endswith("_path"):
            raise TunetabError(
                f"{key} cannot be set here: a Tuner takes the keys under {', '.join(_SECTIONS)} "
                "that name no file."
            )
    try:
        data = msgspec.json.Encoder().encode_lines(rows)
    except (TypeError, UnicodeError) as error:
        raise TunetabError(f"The rows may hold only what JSON can: {error}.") from error
    process = with_settings(Process(datasets=(DatasetSettings(folder_path=_ROWS),)), settings)
    return RunInputs(job=Job.of(process), data={_ROWS: data})


async def _open_site(url: str) -> ModelSource:
    if not _IN_BROWSER:
        raise TunetabError(
            f"Outside a browser, pass tunetab_server.store.ModelStore().open({url!r}) instead."
        )
    from tunetab.tab.site_source import SiteSource

    return await SiteSource.open(url)


async def _open_device() -> Device:
    if _IN_BROWSER:
        from tunetab.gpu.browser import open_browser_device

        return await open_browser_device()
    from tunetab.gpu.native import open_native_device

    return await open_native_device()
