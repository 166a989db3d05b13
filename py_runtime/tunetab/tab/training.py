"""One stretch of training in this tab, from taking the run's lock to letting it go."""

import asyncio
import time
from contextlib import AsyncExitStack, aclosing
from typing import TYPE_CHECKING, Literal

from tunetab.errors import DeviceError, OutOfMemoryError, TunetabError
from tunetab.formats.manifest import ModelSource
from tunetab.models.config import read_config
from tunetab.tab.curves import step_values, validation_values
from tunetab.tab.form import in_form_words
from tunetab.tab.model_cache import CachedSource
from tunetab.tab.run_database import run_lock
from tunetab.tab.run_messages import Activity, Points, Step
from tunetab.tab.run_record import settled_fields
from tunetab.tab.run_store import Standing, StoredRun
from tunetab.training import events
from tunetab.training.objectives.settings import TeacherSettings
from tunetab.training.preparation import prepare_run
from tunetab.training.run import TrainingRun
from tunetab.training.run_data import DataCache

if TYPE_CHECKING:
    from tunetab.tab.shell import Shell

_TASKS = {
    "validating": "Measuring the loss on held-out rows",
    "sampling": "Answering the sample prompts",
    "saving": "Saving a checkpoint",
}


class Stretch:
    def __init__(self, shell: "Shell", stored: StoredRun, *, warnings: list[str]) -> None:
        self._shell = shell
        self._area = shell.area("run")
        self._run: TrainingRun | None = None
        self._warnings = warnings
        self._saving = False
        self._no_room: str | None = None  # told of once, and only until a checkpoint fits
        self.stored = stored
        self.ending: Literal["paused", "stopped"] | None = None  # what the user asked for

    @property
    def warnings(self) -> tuple[str, ...]:
        return (*self._warnings, *filter(None, [self._no_room]))

    @property
    def phase(self) -> Literal["starting", "training", "pausing", "stopping"]:
        if self.ending:
            return "pausing" if self.ending == "paused" else "stopping"
        return "training" if self._run else "starting"

    async def end(self, ending: Literal["paused", "stopped"]) -> None:
        self.ending = ending
        if self._run:
            self._run.stop()
        # Stored before it is shown: a reload during the last step must not resume the run.
        await self.stored.note(ending=ending)
        if self._run is None:
            await self._area.cancel()

    async def train(self, cache: DataCache | None) -> None:
        """Goes on from the run's newest checkpoint, if it has one."""
        shell, stored = self._shell, self.stored
        error = None
        async with shell.host.lock(run_lock(stored.id), wait=True):
            try:
                await stored.note(ending=None, error=None)
                await self._train_explaining(cache)
            except asyncio.CancelledError:
                self.ending = self.ending or "paused"
                raise
            except Exception as failure:
                error = self._area.explain(failure)
                raise
            finally:
                stored.standing = None
                self._area.idle()
                ending = "failed" if error else self.ending
                await stored.note(ending=ending, error=error, warnings=self.warnings)

    async def _train_explaining(self, cache: DataCache | None) -> None:
        try:
            async with AsyncExitStack() as held:
                run = await self._create_run(held, cache)
                held.callback(run.dispose)
                await self._follow(run)
        except OutOfMemoryError as error:
            self._shell.engine.close_device()
            advice = "Q4_K weights and a lower Max length take less memory."
            raise TunetabError(f"{in_form_words(str(error))}\n{advice}") from error
        except DeviceError as error:
            self._shell.engine.close_device()
            step = self.stored.record.step
            advice = "Press Resume to try again."
            if step:
                advice = f"Step {step:,} is kept. Press Resume to go on from there."
            raise TunetabError(f"{error}\n{advice}") from error
        except TunetabError as error:
            raise TunetabError(in_form_words(str(error))) from error

    async def _create_run(self, held: AsyncExitStack, cache: DataCache | None) -> TrainingRun:
        shell, stored, area = self._shell, self.stored, self._area

        async def open_teacher(settings: TeacherSettings) -> ModelSource:
            name = settings.name_or_path or ""
            config = (await shell.catalog.variants(name)).choose(None).config
            read_config(config).require_trainable()
            teacher = await shell.catalog.manifest(name, area, settings)
            source = CachedSource(teacher, shell.cache, area)
            return await held.enter_async_context(aclosing(source))

        area.begin("Opening the run")
        manifest, inputs = await stored.manifest(), await stored.inputs()
        if not inputs.process.model.is_default:
            shell.catalog.remember(manifest, inputs.process.model)
        prepared = await prepare_run(
            inputs,
            read_config(manifest.config),
            await shell.engine.chat_format(manifest, area),
            stored,
            resume=bool(stored.checkpoints),
            cache=cache,
            on_progress=lambda name, done, total: area.show(f"Reading {name}", done, total),
            open_teacher=open_teacher,
            on_teacher_progress=lambda done, total: area.show(
                "Loading the teacher", done, total, in_bytes=True
            ),
            allow_code=stored.record.code_allowed,
        )
        await stored.note(**settled_fields(prepared.state, prepared.weights))
        model = await shell.engine.model(manifest, area)
        area.begin("Preparing the trainer")
        run = await TrainingRun.create(model, prepared)
        parameters = model.config.parameters
        began = time.monotonic() - stored.record.seconds
        stored.standing = lambda: Standing(
            run.state,
            {
                "seconds": time.monotonic() - began,
                "gpu_bytes": model.device.allocated_bytes,
                "gpu_name": model.device.adapter.name,
                "parameters": parameters,
            },
        )
        return run

    async def _follow(self, run: TrainingRun) -> None:
        self._run = run
        if self.ending:
            run.stop()
        self._area.idle()
        async with aclosing(run.events()) as stream:
            async for event in stream:
                self._show(event, run)

    def _show(self, event: events.Event, run: TrainingRun) -> None:
        emit, run_id = self._shell.emit, self.stored.id
        if isinstance(event, events.Stepped):
            emit(Points(run_id, event.step, step_values(event)))
            emit(
                Step(
                    run=run_id,
                    step=event.step,
                    loss=event.loss,
                    tokens_per_second=event.tokens_per_second,
                    seconds_left=event.seconds_left,
                    gpu_bytes=run.trainer.model.device.allocated_bytes,
                )
            )
            return
        if isinstance(event, events.Busy):
            self._saving = event.task == "saving"
            emit(Activity(run_id, _TASKS[event.task]))
            return
        emit(Activity(run_id, None))
        match event:
            case events.Validated():
                emit(Points(run_id, event.step, validation_values(event)))
            case events.Saved():
                self._no_room = None
            case events.Warned() if self._saving and self.stored.unsaved:
                self._no_room = event.message
            case events.Warned():
                self._warnings.append(in_form_words(event.message))
        self._saving = False
        self._shell.changed()
