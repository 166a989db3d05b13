"""All that a run settles and checks before it needs the GPU or the model's weights."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from tunetab.errors import TunetabError
from tunetab.formats.checkpoint import Checkpoint
from tunetab.formats.peft import LoraWeights
from tunetab.formats.settings import with_settings
from tunetab.models.config import ModelConfig
from tunetab.progress import OnProgress
from tunetab.text.chat import ChatFormat
from tunetab.training.inputs import RunInputs
from tunetab.training.job import Process
from tunetab.training.objectives import Objective
from tunetab.training.objectives.create import Consent, OpenTeacher, create_objective
from tunetab.training.packing import Unit
from tunetab.training.resume import adapter_fingerprint, binding_settings, check_same_run
from tunetab.training.run_data import DataCache, OnRows, RunData, read_run_data
from tunetab.training.sampling import SamplePlan, plan_samples
from tunetab.training.saves import CheckpointStore, load_newest
from tunetab.training.schedule import Schedule
from tunetab.training.sections import AverageSettings, TrainSettings
from tunetab.training.starting_weights import resumed_weights, starting_weights
from tunetab.training.state import RunState, read_state


@dataclass(frozen=True, kw_only=True)
class PreparedRun:
    process: Process  # with train.lr settled
    data: RunData
    objective: Objective
    schedule: Schedule
    weights: LoraWeights
    state: RunState
    checkpoints: CheckpointStore | None
    resumed_from: Checkpoint | None
    warnings: list[str]
    samples: SamplePlan | None = None


async def prepare_run(
    inputs: RunInputs,
    config: ModelConfig,
    chat: ChatFormat,
    checkpoints: CheckpointStore | None = None,
    *,
    resume: bool = False,
    cache: DataCache | None = None,
    on_progress: OnRows | None = None,
    allow_code: Consent = False,
    open_teacher: OpenTeacher | None = None,
    on_teacher_progress: OnProgress | None = None,
) -> PreparedRun:
    """Changes nothing, and refuses whatever can be known to be wrong by now.

    A job's own Python runs only with `allow_code`.
    """
    process = inputs.process
    data = await read_run_data(inputs, chat, cache=cache, on_progress=on_progress)
    samples = plan_samples(process.sample, data, chat, config)
    objective = await create_objective(
        process.objective,
        check_job(config, data, process),
        tokenizer=chat.tokenizer,
        open_teacher=open_teacher,
        allow_code=allow_code,
        on_progress=on_teacher_progress,
    )
    prepared = await prepare_from_data(
        config, data, process, objective, checkpoints, initial=inputs.initial, resume=resume
    )
    return replace(prepared, samples=samples)


async def prepare_from_data(
    config: ModelConfig,
    data: RunData,
    process: Process,
    objective: Objective,
    checkpoints: CheckpointStore | None = None,
    *,
    initial: LoraWeights | None = None,
    resume: bool = False,
) -> PreparedRun:
    """For data that is tokenised already, and has passed `check_job`."""
    peak = objective.default_lr if process.train.lr is None else process.train.lr
    process = with_settings(process, {"train.lr": peak})
    schedule = Schedule(settings=process.train, total_steps=data.total_steps, peak=peak)
    state = RunState(
        settings=binding_settings(process, objective),
        data_fingerprints=data.fingerprints,
        initial_fingerprint=adapter_fingerprint(initial) if initial else None,
        total_steps=schedule.total_steps,
        system_prompt=data.system_prompt,
        thinking=data.thinking,
        patience=process.train.early_stopping_patience,
        min_delta=process.train.early_stopping_min_delta,
    )
    checkpoint, warnings = await _find_checkpoint(checkpoints, resume=resume)
    if checkpoint is None:
        weights = starting_weights(config, process, initial)
    else:
        past = read_state(checkpoint)
        weights = resumed_weights(config, process.network, checkpoint.adapter)
        check_same_run(past, state, schedule, data_names=list(data.datasets))
        state.initial_fingerprint = past.initial_fingerprint
        state.history, state.validations = past.history, past.validations
        state.samples = past.samples
    return PreparedRun(
        process=process,
        data=data,
        objective=objective,
        schedule=schedule,
        weights=weights,
        state=state,
        checkpoints=checkpoints,
        resumed_from=checkpoint,
        warnings=[*warnings, *data.warnings, *idle_settings(process, data)],
    )


def check_job(config: ModelConfig, data: RunData, process: Process) -> list[Unit]:
    """Gives the longest unit of each kind, which is all that an objective needs to see."""
    if not data.main:
        raise TunetabError("There are no examples to train on.")
    of_kind: dict[type, tuple[int, Unit]] = {}
    for unit in (item.unit() for item in data.items):
        for sample in unit.samples:
            config.check_token_ids(sample.input_ids)
            if sample.tokens > of_kind.get(type(unit), (0,))[0]:
                of_kind[type(unit)] = sample.tokens, unit
    longest = max(positions for positions, _ in of_kind.values())
    if longest > config.max_positions:
        raise TunetabError(
            f"The longest example needs {longest:,} positions and the model has "
            f"{config.max_positions:,}. Set train.max_length to {config.max_positions} or less."
        )
    if process.train.early_stopping_patience and not data.validation:
        raise TunetabError(
            "train.early_stopping_patience needs held-out examples. Set "
            "train.validation_fraction, or a dataset's validation_path."
        )
    return [unit for _, unit in of_kind.values()]


def idle_settings(process: Process, data: RunData) -> Iterator[str]:
    """Warnings about settings that the rest of the job leaves without effect."""
    train, sample, save, steps = process.train, process.sample, process.save, data.total_steps
    if train.warmup_steps >= steps > 0:
        yield (
            f"The run's {steps} steps end within train.warmup_steps ({train.warmup_steps}), so it "
            "never reaches train.lr."
        )
    unvalidated, unprompted = "no examples are held out", "there are no sample prompts"
    undrawn = "sample.sampler is greedy"
    no_prompts = not (sample.prompts or sample.held_out_prompts)
    for key, is_idle, reason in [
        ("train.epochs", None not in (train.epochs, train.steps), "train.steps is set too"),
        ("train.validate_every", train.validate_every and not data.validation, unvalidated),
        ("sample.held_out_prompts", sample.held_out_prompts and not data.validation, unvalidated),
        ("sample.sample_every", sample.sample_every and no_prompts, unprompted),
        (
            "train.replay_ratio",
            train.replay_ratio != TrainSettings().replay_ratio and not data.replay,
            "no dataset has is_reg",
        ),
        ("save.hf_repo_id", save.hf_repo_id and not save.push_to_hub, "save.push_to_hub is off"),
        ("sample.neg", sample.neg and sample.guidance_scale == 1, "sample.guidance_scale is 1"),
        ("sample.seed", sample.seed and sample.sampler == "greedy", undrawn),
        ("sample.walk_seed", sample.walk_seed and sample.sampler == "greedy", undrawn),
        (
            "train.early_stopping_min_delta",
            train.early_stopping_min_delta and not train.early_stopping_patience,
            "train.early_stopping_patience is 0",
        ),
        (
            "train.ema_config.ema_decay",
            train.ema_config != AverageSettings() and not train.ema_config.use_ema,
            "train.ema_config.use_ema is off",
        ),
    ]:
        if is_idle:
            yield f"{key} has no effect, because {reason}."


async def _find_checkpoint(
    checkpoints: CheckpointStore | None, *, resume: bool
) -> tuple[Checkpoint | None, list[str]]:
    if checkpoints is None or not await checkpoints.steps():
        return None, ["There is no checkpoint to resume, so the run starts anew."] if resume else []
    if not resume:
        raise TunetabError("This run already has checkpoints. Resume it, or start another.")
    return await load_newest(checkpoints)
