"""The learning rate of each update."""

import math
from dataclasses import dataclass

from tunetab.training.job import TrainSettings


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Equal to transformers' schedulers, so a run can be repeated there.

    As there, a warm-up starts from 0: its first update fills AdamW's moments and moves no weight.
    """

    settings: TrainSettings
    total_steps: int

    def lr(self, step: int) -> float:
        """`step` counts from 1 to `total_steps`."""
        done, warmup, peak = step - 1, self.settings.warmup_steps, self.settings.lr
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
