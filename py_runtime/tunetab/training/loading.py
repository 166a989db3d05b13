"""Puts a prepared run's trainer on the GPU."""

from tunetab.gpu.choice import DeviceChoice
from tunetab.models.model import Model
from tunetab.training.job import Process
from tunetab.training.optimizer import AdamW
from tunetab.training.preparation import PreparedRun
from tunetab.training.resume import cannot_resume
from tunetab.training.trainer import Trainer


async def load_trainer(model: Model, prepared: PreparedRun, *, memory_taken: int = 0) -> Trainer:
    """`memory_taken` is what the run holds besides, which counts against its limit."""
    checkpoint, settings = prepared.resumed_from, prepared.process.train
    if checkpoint is not None and checkpoint.base_fingerprint != model.fingerprint:
        raise cannot_resume(
            f"the model {model.name} is not the {checkpoint.base_model} that it started on, "
            "or its quantize settings have changed"
        )
    limit, average = settings.memory_limit, settings.ema_config
    trainer = await Trainer.create(
        model,
        prepared.weights,
        optimizer=AdamW(
            lr=prepared.schedule.peak,
            beta1=settings.optimizer_params.betas[0],
            beta2=settings.optimizer_params.betas[1],
            eps=settings.optimizer_params.eps,
            weight_decay=settings.optimizer_params.weight_decay,
            max_norm=settings.max_grad_norm,
        ),
        objective=prepared.objective,
        max_length=prepared.data.longest,
        max_batch_tokens=prepared.data.batch_tokens,
        recompute=settings.gradient_checkpointing,
        memory_limit=None if limit is None else max(limit - memory_taken, 0),
        dtype=settings.dtype,
        dropout=prepared.process.network.dropout,
        seed=settings.seed,
        ema_decay=average.ema_decay if average.use_ema else None,
    )
    if checkpoint is not None:
        try:
            trainer.restore_checkpoint(checkpoint)
        except BaseException:
            trainer.dispose()
            raise
    return trainer


def device_warnings(model: Model, process: Process) -> list[str]:
    """The command line opens the device that a job names. A browser offers only its own."""
    adapter = model.device.adapter
    if DeviceChoice.read(process.device).fits(software=adapter.software, vendor=adapter.vendor):
        return []
    return [f"device is {process.device}, but the model is on {adapter.name}, and trains there."]
