"""Supervised fine-tuning of tokenised samples in one call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tunetab.formats.peft import LoraWeights
from tunetab.models.model import Model
from tunetab.training.batches import Item
from tunetab.training.events import Stepped, StepRecord
from tunetab.training.job import Process
from tunetab.training.objectives.builtin import SupervisedFineTuning
from tunetab.training.optimizer import AdamW
from tunetab.training.packing import Sample
from tunetab.training.preparation import check_job, prepare_from_data
from tunetab.training.run import TrainingRun
from tunetab.training.run_data import RunData
from tunetab.training.sections import NetworkSettings, OptimizerSettings, TrainSettings


@dataclass(frozen=True, kw_only=True)
class SftResult:
    base_model: str
    metrics: list[StepRecord]
    adapter: dict[str, bytes]  # the files of a PEFT folder, by name


async def train_sft(
    model: Model,
    samples: Sequence[Sample],
    *,
    rank: int | None = None,
    alpha: float | None = None,
    layers: Sequence[int] | None = None,
    modules: Sequence[str] | None = None,
    initial: LoraWeights | None = None,
    optimizer: AdamW | None = None,
    batch_size: int = 1,
    max_steps: int | None = None,
    seed: int = 0,
    on_step: Callable[[Stepped], None] | None = None,
) -> SftResult:
    """Takes the samples in order at a constant rate: once, or round and round for `max_steps`."""
    optimizer = optimizer or AdamW()
    process = Process(
        network=NetworkSettings(
            linear=rank,
            linear_alpha=alpha,
            layers=None if layers is None else tuple(layers),
            modules=None if modules is None else tuple(modules),
        ),
        train=TrainSettings(
            steps=max_steps,
            epochs=1 if max_steps is None else None,
            batch_size=batch_size,
            lr=optimizer.lr,
            lr_scheduler="constant",
            optimizer_params=OptimizerSettings(
                weight_decay=optimizer.weight_decay,
                betas=(optimizer.beta1, optimizer.beta2),
                eps=optimizer.eps,
            ),
            max_grad_norm=optimizer.max_norm,
            shuffle=False,
            seed=seed,
        ),
    )
    data = RunData(settings=process.train, main=[Item.of(sample) for sample in samples])
    check_job(model.config, data, process)
    objective = SupervisedFineTuning()
    prepared = await prepare_from_data(model.config, data, process, objective, initial=initial)
    run = await TrainingRun.create(model, prepared)
    try:
        async for event in run.events():
            if on_step is not None and isinstance(event, Stepped):
                on_step(event)
        adapter = await run.export_adapter()
        return SftResult(base_model=model.name, metrics=run.history, adapter=adapter)
    finally:
        run.dispose()
