"""Runs one job in its folder, for `tunetab train` and `tunetab queue run`."""

import shlex
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tunetab.errors import DeviceError, TunetabError
from tunetab.export.contents import with_card
from tunetab.export.provenance import describe_training
from tunetab.export.request import Export
from tunetab.formats.manifest import ModelSource
from tunetab.formats.peft import read_peft
from tunetab.models.config import read_config
from tunetab.text.chat import ChatFormat
from tunetab.training.events import Finished
from tunetab.training.inputs import RunInputs
from tunetab.training.job import Job, Process
from tunetab.training.objectives.settings import TeacherSettings
from tunetab.training.preparation import PreparedRun, prepare_run
from tunetab.training.run import TrainingRun
from tunetab.training.sections import SaveSettings
from tunetab_server.commands._models import loaded_model, open_with_weights, open_without_weights
from tunetab_server.commands._run_folder import RunFolder
from tunetab_server.commands._run_inputs import anchored, read_run_inputs
from tunetab_server.commands._training_log import follow
from tunetab_server.gpu_abort import explaining_gpu_abort
from tunetab_server.hub_upload import check_upload, push_to_hub
from tunetab_server.progress import RowProgress, tell
from tunetab_server.store import ModelStore


async def prepare(
    inputs: RunInputs, folder: RunFolder, *, resume: bool, allow_code: bool
) -> PreparedRun:
    """Every check that needs neither the GPU nor the model's weights."""
    save = inputs.process.save
    if save.push_to_hub:
        check_upload(_repository(save), private=save.hf_private)
    source = open_without_weights(inputs.process.model.name_or_path)
    config, chat = read_config(source.manifest.config), await ChatFormat.load(source)
    with RowProgress() as progress:
        prepared = await prepare_run(
            inputs,
            config,
            chat,
            folder.checkpoints,
            resume=resume,
            on_progress=progress,
            allow_code=allow_code,
            open_teacher=_open_teacher,
        )
    datasets = prepared.data.datasets
    for label, dataset in datasets.items():
        tell((f"{label}: " if len(datasets) > 1 else "") + dataset.report.summary())
    return prepared


async def train(job: Job, folder: RunFolder, *, resume: bool, allow_code: bool) -> bool:
    """False if the user interrupted it, even in its last step."""
    await folder.refuse_overwriting(resume=resume)
    inputs = read_run_inputs(job, started=bool(await folder.checkpoints.steps()))
    prepared = await prepare(inputs, folder, resume=resume, allow_code=allow_code)
    process = prepared.process
    with folder.locked():
        await folder.refuse_overwriting(resume=resume)  # another run may have just ended
        async with loaded_model(
            process.model.name_or_path, process.model, device_name=process.device
        ) as model:
            base = ModelStore().open(process.model.name_or_path, quantization=process.model)
            run = await TrainingRun.create(model, prepared)
            go_on = f"To go on from the last checkpoint: {_resume_command(folder, process)}"
            try:
                folder.write_job(anchored(job.with_process(process), folder))
                with explaining_gpu_abort(go_on), _stopping_on_signal(run) as signals:
                    await _export(run, base, folder, await follow(run, folder))
            except DeviceError as error:
                if not await folder.checkpoints.steps():
                    raise
                raise DeviceError(f"{error} {go_on}") from error
            finally:
                run.dispose()
        if process.save.push_to_hub and not signals:
            _upload(folder, process)
    return not signals


async def _open_teacher(teacher: TeacherSettings) -> ModelSource:
    return open_with_weights(teacher.name_or_path or "", teacher)


def _repository(save: SaveSettings) -> str:
    if save.hf_repo_id is None:
        raise TunetabError("save.push_to_hub needs save.hf_repo_id, as owner/name.")
    return save.hf_repo_id


def _upload(folder: RunFolder, process: Process) -> None:
    save = process.save
    try:
        address = push_to_hub(folder.adapter, _repository(save), private=save.hf_private)
    except TunetabError as error:
        raise TunetabError(
            f"{error} The adapter is whole in {folder.adapter}. To try the upload again: "
            f"{_resume_command(folder, process)}"
        ) from error
    tell(f"Uploaded to {address}")


def _resume_command(folder: RunFolder, process: Process) -> str:
    consent = " --allow-code" if process.objective.code else ""
    return f"tunetab train --out {shlex.quote(str(folder.path))} --resume{consent}"


@contextmanager
def _stopping_on_signal(run: TrainingRun) -> Iterator[list[int]]:
    received: list[int] = []

    def stop(number: int, _: object) -> None:
        received.append(number)
        run.stop()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with suppress(RuntimeError):  # the signal came in the middle of another write
            tell("\nStopping after this step. Ctrl-C again quits without saving it.")

    earlier = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


async def _adapter_files(run: TrainingRun, base: ModelSource, step: int) -> dict[str, bytes]:
    files = await run.export_adapter()
    export = Export(
        format="peft",
        base=base,
        adapter=read_peft(files),
        dtype=run.process.save.dtype,
        name="adapter",
        trained_on=base.manifest,
        training=describe_training(run.state, step, run.process),
    )
    return with_card(files, export)


async def _export(
    run: TrainingRun, base: ModelSource, folder: RunFolder, finished: Finished
) -> None:
    again = _resume_command(folder, run.process)
    try:
        folder.write_adapter(await _adapter_files(run, base, finished.result_step))
        folder.write_logs(run.state)
    except OSError as error:
        advice = f" The checkpoint is whole, so put that right and run: {again}"
        raise TunetabError(
            f"The results could not be written to {folder.path}: {error.strerror}."
            f"{advice if finished.saved else ''}"
        ) from error
    so_far = f"after step {finished.step:,} of {run.total_steps:,}"
    if finished.stopped:
        tell(f"Stopped {so_far}.{f' To go on: {again}' if finished.saved else ''}")
    if finished.stopped_early:
        tell(f"Stopped early {so_far}, because the validation loss no longer fell.")
    best = run.state.best_step
    if finished.result_step != finished.step:
        tell(f"The adapter is that of step {best:,}, which had the lowest validation loss.")
    elif best not in (None, finished.step) and best in await folder.checkpoints.steps():
        tell(f"Step {best:,} had the lowest validation loss: {folder.checkpoints.file(best)}")
    print(folder.adapter)
