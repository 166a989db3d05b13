"""The learning rate of each update, and the steps at which a run validates and samples."""

import math
from dataclasses import dataclass

from tunetab.training.sections import SampleSettings, TrainSettings

_VALIDATIONS, _SAMPLINGS = 10, 4
# Examples trained between two validations, for each that is held out. An example costs under half
# as much to validate as to train, so validation adds under a quarter to the run.
_TRAINED_PER_HELD_OUT = 2


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Equal to transformers' schedulers, so a run can be repeated there.

    As there, a warm-up starts from 0: its first update fills AdamW's moments and moves no weight.
    """

    settings: TrainSettings
    total_steps: int
    peak: float  # train.lr, or the objective's own rate

    def lr(self, step: int) -> float:
        """`step` counts from 1 to `total_steps`."""
        done, warmup, peak = step - 1, self.settings.warmup_steps, self.peak
        if done < warmup:
            return peak * (done / warmup)
        progress = (done - warmup) / (self.total_steps - warmup)
        match self.settings.lr_scheduler:
            case "constant":
                return peak
            case "linear":
                return peak * (1 - progress)
            case "cosine":
                return peak * (1 + math.cos(math.pi * progress)) / 2

    def validation_steps(self, held_out: int) -> range:
        """Those before the end, at which a run also validates."""
        if not held_out:
            return range(0)
        affordable = _TRAINED_PER_HELD_OUT * held_out / self.settings.update_size
        usual = max(self.total_steps / _VALIDATIONS, affordable)
        return self._steps(self.settings.validate_every, usual)

    def sample_steps(self, settings: SampleSettings) -> range:
        """Likewise."""
        return self._steps(settings.sample_every, self.total_steps / _SAMPLINGS)

    def _steps(self, every: int | None, usual: float) -> range:
        every = math.ceil(usual) if every is None else every
        return range(0, self.total_steps, every or self.total_steps or 1)
