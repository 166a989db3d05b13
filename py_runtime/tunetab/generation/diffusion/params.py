"""Which completion parameters a model takes, and the schedule that those of diffusion give."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Any

import msgspec

from tunetab.errors import TunetabError
from tunetab.generation.completion import CompletionParams, read_completion_params
from tunetab.models.config import ModelConfig
from tunetab.text.chat import ChatFormat


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The names and defaults are those of transformers."""

    max_denoising_steps: int = 48
    entropy_bound: float = 0.1
    t_max: float = 0.8
    t_min: float = 0.4
    stability_threshold: int = 1
    confidence_threshold: float = 0.005

    def temperature(self, step: int) -> float:
        """It is t_max at step 1, and would reach t_min one step after the last."""
        remaining = self.max_denoising_steps - step + 1
        return self.t_min + (self.t_max - self.t_min) * remaining / self.max_denoising_steps


_OWN = tuple(field.name for field in fields(Schedule))
_SHARED = ("n_predict", "stop", "seed", "enable_thinking")


def meaningful(config: ModelConfig) -> set[str]:
    """The names of the completion parameters that act on this model."""
    if config.canvas_length:
        return {*_SHARED, *_OWN}
    return set(CompletionParams.__struct_fields__) - set(_OWN)


def check_params(
    params: CompletionParams, config: ModelConfig, chat: ChatFormat, *, named: Collection[str] = ()
) -> None:
    """Refuses any other that is off its default, or that the user `named` with a value."""
    allowed = meaningful(config)
    for field in msgspec.structs.fields(params):
        value = getattr(params, field.name)
        given = value != field.default or (field.name in named and value is not None)
        if given and field.name not in allowed:
            reason = (
                f"this block-diffusion model, which takes {', '.join([*_SHARED, *_OWN])}"
                if config.canvas_length
                else "this model: it is a setting of block diffusion"
            )
            raise TunetabError(f"{field.name} has no meaning for {reason}.")
    if config.canvas_length:
        read_schedule(params, chat)


def read_schedule(params: CompletionParams, chat: ChatFormat) -> Schedule:
    """What `params` leave unset comes from the model's generation_config.json."""
    try:
        stored = msgspec.json.decode(chat.generation_config, type=dict[str, Any])
        stored |= msgspec.convert(stored.get("sampler_config") or {}, dict[str, Any])
        model = read_completion_params({name: stored.get(name) for name in _OWN})
    except (msgspec.DecodeError, TunetabError) as error:
        raise TunetabError(f"The model's generation_config.json cannot be used: {error}") from error
    values = ((name, getattr(source, name)) for source in (model, params) for name in _OWN)
    schedule = Schedule(**{name: value for name, value in values if value is not None})
    if schedule.t_min > schedule.t_max:
        raise TunetabError(
            f"t_min is {schedule.t_min:g} and t_max is {schedule.t_max:g}. The temperature falls "
            "from t_max to t_min, so t_min cannot be the higher."
        )
    return schedule
