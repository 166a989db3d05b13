"""Each example's own cross-entropy, from a forward pass that keeps nothing for training."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from tunetab.errors import TunetabError
from tunetab.graph.allocation import read_tensor
from tunetab.graph.program import Program
from tunetab.graph.tensor import Variable, round_up
from tunetab.graph.trace import declare_output, tracing
from tunetab.models.decoder import Decoder
from tunetab.models.lora import Adapter
from tunetab.models.model import Model
from tunetab.text.example import Example
from tunetab.training.objectives.traced import TracedBatch, TracedModel
from tunetab.training.packing import Sample, pack

# Passes of fewer rows than this leave a GPU idle.
_ROW_STEP = 512


class Losses:
    def __init__(self, model: Model, adapter: Adapter, program: Program, capacity: int) -> None:
        self._model, self._adapter = model, adapter
        self._program, self._capacity = program, capacity

    @classmethod
    async def create(cls, model: Model, adapter: Adapter, *, longest: int) -> Self:
        capacity = round_up(longest, _ROW_STEP)
        with tracing(model.device.adapter) as trace:
            decoder = Decoder(model, adapter, Variable("adapter_scale"))
            batch = TracedBatch.declare(capacity, pairs=False)
            declare_output(TracedModel(decoder, batch).log_probs().tensor)
        return cls(model, adapter, await Program.load(model.device, trace), capacity)

    async def of(self, examples: Sequence[Example], *, strength: float) -> list[float]:
        """The mean over each example's tokens with loss, in nats. Strength 0 is the base model."""
        samples = [Sample.from_labels(example.input_ids, example.labels) for example in examples]
        losses: dict[int, float] = {}
        for batch in pack(samples, self._capacity, self._model.config):
            scale = {"adapter_scale": strength * self._adapter.scale}
            self._program.run(batch.inputs, {**batch.variables, **scale})
            (output,) = self._program.plan.trace.outputs
            log_probs = (await read_tensor(self._model.device, output))[: batch.supervised, 0]
            if not np.isfinite(log_probs).all():
                raise TunetabError("The loss is not finite. Try a lower adapter strength.")
            parts = np.split(log_probs, np.cumsum(batch.counts)[:-1])
            for sample, own in zip(batch.samples, parts, strict=True):
                losses[id(sample)] = -float(own.mean(dtype=np.float64))
        return [losses[id(sample)] for sample in samples]

    def dispose(self) -> None:
        self._program.dispose()
