"""What a completion takes and gives. Names and defaults are those of llama.cpp's server."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

import msgspec
from msgspec import Meta

from tunetab.formats.settings import Settings, read_settings

Probability = Annotated[float, Meta(ge=0, le=1)]

_LATER = """grammar n_probs logit_bias typical_p xtc_probability xtc_threshold penalty_last_n
    penalty_repeat penalty_freq penalty_present mirostat mirostat_tau mirostat_eta dry_multiplier
    dry_base dry_allowed_length dry_penalty_last_n dry_sequence_breakers"""


class CompletionParams(Settings, frozen=True, kw_only=True):
    refused_keys: ClassVar[Mapping[str, str]] = dict.fromkeys(
        _LATER.split(), "is not supported yet"
    )

    n_predict: Annotated[int, Meta(ge=-1)] = -1  # -1: until the model stops or the context is full
    temperature: float = 0.8  # 0 or less: greedy
    top_k: int = 40  # 0 or less: off
    top_p: Probability = 0.95
    min_p: Probability = 0.05
    seed: Annotated[int, Meta(ge=-1)] = -1  # -1: random
    stop: tuple[Annotated[str, Meta(min_length=1)], ...] = ()
    ignore_eos: bool = False  # end tokens are never drawn


def read_completion_params(given: Mapping[str, object]) -> CompletionParams:
    return read_settings(CompletionParams, given)


class Piece(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    """One a token. `text` is empty while a character or a possible stop string is incomplete."""

    text: str
    token_id: int | None  # None for held text that a cancellation lets go


class Timings(msgspec.Struct, frozen=True, kw_only=True):
    prompt_n: int  # prompt tokens that were not in the cache
    prompt_ms: float
    prompt_per_token_ms: float
    prompt_per_second: float
    predicted_n: int
    predicted_ms: float
    predicted_per_token_ms: float
    predicted_per_second: float

    @classmethod
    def of(cls, *, prompt: tuple[int, float], predicted: tuple[int, float]) -> Self:
        """Each phase is (tokens, seconds)."""
        fields: dict[str, Any] = {}
        for phase, (tokens, seconds) in {"prompt": prompt, "predicted": predicted}.items():
            fields[f"{phase}_n"] = tokens
            fields[f"{phase}_ms"] = 1000 * seconds
            fields[f"{phase}_per_token_ms"] = 1000 * seconds / tokens if tokens else 0.0
            fields[f"{phase}_per_second"] = tokens / seconds if seconds else 0.0
        return cls(**fields)


class CompletionResult(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    text: str  # without the end token or stop string
    token_ids: list[int]  # every token drawn, those included
    tokens_predicted: int
    tokens_evaluated: int  # the prompt's length
    tokens_cached: int  # how much of the prompt was in the cache already
    truncated: bool  # the context filled up
    stopped_eos: bool
    stopped_word: bool
    stopped_limit: bool  # by n_predict or a full context
    stopping_word: str
    cancelled: bool
    timings: Timings
