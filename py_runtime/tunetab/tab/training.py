"""One stretch of training in this tab, from taking the lock to letting it go."""

from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import Literal

from tunetab.errors import DeviceError, OutOfMemoryError, TunetabError
from tunetab.models.config import read_config
from tunetab.tab import events
from tunetab.tab.areas import Area
from tunetab.tab.engine import Engine
from tunetab.tab.gpu_use import GpuUse
from tunetab.tab.host import Host, StorageError
from tunetab.tab.run_store import NewRun, StoredRun
from tunetab.tab.settings import in_form_words
from tunetab.training.events import Saved, Started, Stepped, Warned
from tunetab.training.inputs import RunInputs
from tunetab.training.job import Job, with_settings
from tunetab.training.preparation import prepare_run
from tunetab.training.run import TrainingRun


def run_lock(run_id: str) -> str:
    """Held while that run is being changed. It tells other tabs which run is training."""
    return f"tunetab-run-{run_id}"


class Session:
    def __init__(
        self,
        host: Host,
        engine: Engine,
        gpu: GpuUse,
        area: Area,
        stored: StoredRun,
        changed: Callable[[], None],
    ) -> None:
        self._host = host
        self._engine = engine
        self._gpu = gpu
        self._area = area
        self._changed = changed
        self._run: TrainingRun | None = None
        self.stored = stored
        self.phase: Literal["starting", "training", "stopping"] = "starting"

    @property
    def losses(self) -> list[float]:
        if self._run is None:
            return list(self.stored.record.losses)
        return [entry.loss for entry in self._run.history]

    async def stop(self) -> None:
        if self._run is None:
            await self._area.cancel()
        elif self.phase == "training":
            self._run.stop()
            self.phase = "stopping"
            # Stored before it is shown: a reload during the last step must not resume the run.
            await self._set_active(False)
            if self._area.busy:
                self._area.begin("Finishing this step and saving", cancellable=False)
                self._changed()

    async def train(self, new: NewRun | None) -> None:
        """Trains a new run, or without one goes on from the stored run's checkpoint."""
        stored = self.stored
        async with (
            self._gpu.hold("A run is training. Pause it, or let it finish."),
            self._host.lock(run_lock(stored.id), wait=True),
        ):
            if new is not None:
                await stored.store_inputs(new)
            else:
                await stored.reread()
            try:
                await self._set_active(True)
                await self._train_explaining()
            finally:
                # Whatever ended it, only a closed tab leaves a run to resume by itself.
                await self._set_active(False)

    async def _set_active(self, active: bool) -> None:
        # A full store has its say when a checkpoint is saved, and must not stop the run here.
        with suppress(StorageError):
            await self.stored.set_active(active)

    async def _train_explaining(self) -> None:
        try:
            run = await self._create_run()
            try:
                await self._follow(run)
            finally:
                run.dispose()
        except OutOfMemoryError as error:
            self._engine.close_device()
            advice = (
                "Q4_K weights and a lower Max length take less memory. Change the model or the "
                "settings, then press Train."
            )
            raise TunetabError(f"{in_form_words(str(error))}\n{advice}") from error
        except DeviceError as error:
            self._engine.close_device()
            step = self.stored.record.step
            advice = "Press Resume to try again."
            if step:
                advice = f"Step {step:,} is kept. Press Resume to go on from there."
            raise TunetabError(f"{error}\n{advice}") from error

    async def _create_run(self) -> TrainingRun:
        stored, area = self.stored, self._area
        manifest, process = await stored.manifest(), await stored.process()
        name = stored.record.data_name
        job = Job.of(with_settings(process, {"datasets[0].folder_path": name}))
        inputs = RunInputs(job=job, data={name: await stored.data()})
        chat_format = await self._engine.chat_format(manifest, area)
        on_rows = area.begin("Reading the data", cancellable=False)
        prepared = await prepare_run(
            inputs,
            read_config(manifest.config),
            chat_format,
            stored,
            resume=bool(await stored.steps()),
            on_progress=lambda _, done, total: on_rows(done, total),
        )
        model = await self._engine.model(manifest, area)
        area.begin("Preparing the trainer")
        run = await TrainingRun.create(model, prepared)
        stored.history = lambda: run.history
        return run

    async def _follow(self, run: TrainingRun) -> None:
        self._run = run
        first_step = 0
        behind = False  # the last checkpoint did not fit
        async with aclosing(run.events()) as stream:
            async for event in stream:
                match event:
                    case Started():
                        self.phase = "training"
                        self._area.begin("Running the first step", cancellable=False)
                        first_step = event.step + 1
                        self._changed()
                    case Stepped():
                        if event.step == first_step and self.phase == "training":
                            self._area.idle()
                        self._host.emit(
                            events.Step(
                                step=event.step,
                                loss=event.loss,
                                tokens_per_second=event.tokens_per_second,
                                seconds_left=event.seconds_left,
                            )
                        )
                    case Saved():
                        if behind:
                            behind = False
                            self._area.clear()
                        self._changed()
                    case Warned():
                        behind = self.stored.unsaved
                        self._area.notify("warning", event.message)
                        self._changed()
