"""All that a run settles and checks before it needs the GPU or the model's weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from tunetab.errors import TunetabError
from tunetab.formats.checkpoint import Checkpoint
from tunetab.formats.peft import LoraWeights, layer_and_module
from tunetab.models.config import ModelConfig
from tunetab.models.lora import check_lora, initial_lora
from tunetab.text.dataset import Dataset
from tunetab.training.batches import Batches, count_steps, split_validation
from tunetab.training.job import DEFAULT_ALPHA, DEFAULT_RANK, NetworkSettings, Process
from tunetab.training.packing import Sample
from tunetab.training.resume import (
    RunState,
    adapter_fingerprint,
    binding_settings,
    cannot_resume,
    check_same_run,
    read_state,
)
from tunetab.training.saves import CheckpointStore, load_newest
from tunetab.training.schedule import Schedule


@dataclass(frozen=True, kw_only=True)
class RunData:
    training: Sequence[Sample]
    validation: Sequence[Sample] = ()
    fingerprint: str = ""  # tells a resume whether the data is the same

    @classmethod
    def from_dataset(cls, dataset: Dataset, process: Process) -> Self:
        training, validation = (
            [Sample.from_labels(example.input_ids, example.labels) for example in examples]
            for examples in split_validation(dataset.examples, process.train)
        )
        return cls(training=training, validation=validation, fingerprint=dataset.fingerprint)

    @property
    def longest(self) -> int:
        return max(len(sample.input_ids) for sample in [*self.training, *self.validation])


@dataclass(frozen=True, kw_only=True)
class PreparedRun:
    process: Process
    data: RunData
    batches: Batches
    schedule: Schedule
    weights: LoraWeights
    state: RunState
    checkpoints: CheckpointStore | None
    resumed_from: Checkpoint | None
    warnings: list[str]


async def prepare_run(
    config: ModelConfig,
    data: RunData,
    process: Process,
    checkpoints: CheckpointStore | None = None,
    *,
    initial: LoraWeights | None = None,
    resume: bool = False,
) -> PreparedRun:
    """Changes nothing. `initial` is the adapter at `network.pretrained_lora_path`, already read."""
    _check_data(config, data)
    schedule = Schedule(
        settings=process.train, total_steps=count_steps(len(data.training), process.train)
    )
    state = RunState(
        settings=binding_settings(process.train),
        data_fingerprint=data.fingerprint,
        initial_fingerprint=adapter_fingerprint(initial) if initial else None,
        total_steps=schedule.total_steps,
    )
    checkpoint, warnings = await _find_checkpoint(checkpoints, resume=resume)
    if checkpoint is None:
        weights = _starting_weights(config, process, initial)
    else:
        weights, past = checkpoint.adapter, read_state(checkpoint)
        if conflict := _network_conflict(process.network, weights):
            raise cannot_resume(conflict)
        check_same_run(past, state, schedule)
        state.initial_fingerprint = past.initial_fingerprint
        state.history, state.validations = past.history, past.validations
    weights = _in_model_order(config, weights, resuming=checkpoint is not None)
    if process.train.warmup_steps >= schedule.total_steps > 0:
        warnings.append(
            f"The run's {schedule.total_steps} steps end within train.warmup_steps "
            f"({process.train.warmup_steps}), so it never reaches train.lr."
        )
    return PreparedRun(
        process=process,
        data=data,
        batches=Batches(data.training, process.train),
        schedule=schedule,
        weights=weights,
        state=state,
        checkpoints=checkpoints,
        resumed_from=checkpoint,
        warnings=warnings,
    )


def _check_data(config: ModelConfig, data: RunData) -> None:
    if not data.training:
        raise TunetabError("There are no examples to train on.")
    if data.longest > config.max_positions:
        raise TunetabError(
            f"The longest example needs {data.longest:,} positions and the model has "
            f"{config.max_positions:,}. Set train.max_length to {config.max_positions} or less."
        )
    for sample in [*data.training, *data.validation]:
        config.check_token_ids(sample.input_ids)


async def _find_checkpoint(
    checkpoints: CheckpointStore | None, *, resume: bool
) -> tuple[Checkpoint | None, list[str]]:
    if checkpoints is None or not await checkpoints.steps():
        return None, ["There is no checkpoint to resume, so the run starts anew."] if resume else []
    if not resume:
        raise TunetabError("This run already has checkpoints. Resume it, or start another.")
    return await load_newest(checkpoints)


def _starting_weights(
    config: ModelConfig, process: Process, initial: LoraWeights | None
) -> LoraWeights:
    network = process.network
    if initial is not None:
        if conflict := _network_conflict(network, initial):
            raise TunetabError(
                f"{conflict}. A run keeps the rank, alpha and targets of the adapter that it "
                "starts from, so leave that setting out."
            )
        return initial
    if network.pretrained_lora_path is not None:
        raise TunetabError("network.pretrained_lora_path is set, but that adapter was not given.")
    return initial_lora(
        config,
        rank=DEFAULT_RANK if network.linear is None else network.linear,
        alpha=DEFAULT_ALPHA if network.linear_alpha is None else network.linear_alpha,
        modules=network.modules,
        layers=network.layers,
        seed=process.train.seed,
    )


def _in_model_order(config: ModelConfig, weights: LoraWeights, *, resuming: bool) -> LoraWeights:
    """The order decides how the gradient's norm is rounded, so an exact resume needs one order."""
    try:
        check_lora(config, weights)
    except TunetabError as error:
        if resuming:
            raise cannot_resume("the model is not the one that it started on") from error
        raise
    paths = [path for path in config.linear_shapes() if path in weights.pairs]
    return replace(weights, pairs={path: weights.pairs[path] for path in paths})


def _network_conflict(network: NetworkSettings, weights: LoraWeights) -> str | None:
    layers, modules = zip(*map(layer_and_module, weights.pairs), strict=True)
    asked_and_found = {
        "linear": (network.linear, weights.rank),
        "linear_alpha": (network.linear_alpha, weights.alpha),
        "layers": (network.layers and sorted(set(network.layers)), sorted(set(layers))),
        "modules": (network.modules and sorted(set(network.modules)), sorted(set(modules))),
    }
    for key, (asked, found) in asked_and_found.items():
        if asked is not None and asked != found:
            return f"network.{key} is {asked}, but the adapter has {found}"
    return None
