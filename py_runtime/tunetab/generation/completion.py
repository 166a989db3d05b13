"""What a completion takes and gives. Names and defaults are those of llama.cpp's server."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

import msgspec
from msgspec import Meta

from tunetab.errors import TunetabError
from tunetab.formats.bounds import Amount, Share, Strength, Text
from tunetab.formats.settings import Settings, read_settings

# Biases and penalties end here, so that a logit stays within float32 after all of them.
LARGEST_BIAS = 1e30

Window = Annotated[int, Meta(ge=-1)]  # of the latest tokens, prompt included; 0: none, -1: all


class CompletionParams(Settings, frozen=True, kw_only=True):
    refused_keys: ClassVar[Mapping[str, str]] = {
        "n_threads": "has no meaning here: the model runs on the GPU",
        "emit_partial_completion": "has no meaning here: generate() streams, complete() does not",
    }

    n_predict: Annotated[int, Meta(ge=-1)] = -1  # -1: until the model stops or the context is full
    stop: tuple[Text, ...] = ()
    seed: Annotated[int, Meta(ge=-1)] = -1  # -1: random
    n_probs: Annotated[int, Meta(ge=0)] = 0
    post_sampling_probs: bool = True  # False: `n_probs` reports the model's own softmax
    enable_thinking: bool = False  # for the chat template, when the prompt is messages

    grammar: str = ""  # GBNF
    json_schema: dict[str, Any] | None = None

    # The samplers, in the order in which they act.
    guidance_scale: Strength = 1.0  # 1: off
    negative_prompt: str = ""

    logit_bias: tuple[tuple[int | Text, float | bool], ...] = ()  # (id or text, bias or False)
    ignore_eos: bool = False  # end tokens are never drawn

    penalty_last_n: Window = 64
    penalty_repeat: Annotated[float, Meta(ge=1e-6, le=1e6)] = 1.0
    penalty_freq: Strength = 0.0
    penalty_present: Strength = 0.0

    dry_multiplier: Amount = 0.0  # 0: off
    dry_base: Annotated[float, Meta(ge=1)] = 1.75
    dry_allowed_length: Annotated[int, Meta(ge=0)] = 2
    dry_penalty_last_n: Window = -1
    dry_sequence_breakers: tuple[Text, ...] = ("\n", ":", '"', "*")

    top_k: int = 40  # 0 or less: off
    typical_p: Share = 1.0
    top_p: Share = 0.95
    min_p: Share = 0.05
    xtc_probability: Share = 0.0
    xtc_threshold: Share = 0.1
    temperature: float = 0.8  # 0 or less: greedy

    mirostat: Annotated[int, Meta(ge=0, le=2)] = 0  # replaces everything from top-k to XTC
    mirostat_tau: Annotated[float, Meta(ge=0, le=1e6)] = 5.0
    mirostat_eta: Annotated[float, Meta(ge=0, le=1e6)] = 0.1

    # A block-diffusion model takes these in place of all the samplers. None: the model's own.
    max_denoising_steps: Annotated[int, Meta(ge=1, le=100_000)] | None = None  # for each canvas
    entropy_bound: Amount | None = None  # higher: more positions are accepted in a step
    t_max: Annotated[float, Meta(ge=1e-6, le=1e6)] | None = None  # the first step's temperature
    t_min: Amount | None = None  # what it falls towards
    # A canvas is done once its likeliest tokens have stood for this many steps, and its mean
    # entropy is below the other.
    stability_threshold: Annotated[int, Meta(ge=0)] | None = None
    confidence_threshold: Amount | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.grammar and self.json_schema is not None:
            raise TunetabError("grammar and json_schema cannot both be set.")
        for target, bias in self.logit_bias:
            if bias is True or not bias < math.inf:
                raise TunetabError(
                    f"logit_bias cannot give {target!r} the bias {bias!r}: expected a number, or "
                    "false to ban it."
                )


def read_completion_params(given: Mapping[str, object]) -> CompletionParams:
    return read_settings(CompletionParams, given)


class TokenProb(msgspec.Struct, frozen=True, kw_only=True):
    token_id: int
    tok_str: str  # a byte that is no whole character is written as an escape, such as \xf0
    prob: float


class TokenProbs(msgspec.Struct, frozen=True, kw_only=True):
    """A token that was drawn, and the `n_probs` likeliest at its place."""

    content: str
    probs: list[TokenProb]


class Piece(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    """One a token. `text` is empty while a character or a possible stop string is incomplete."""

    text: str
    token_id: int | None  # None for held text that a cancellation lets go
    probs: list[TokenProb] | None = None  # with `n_probs`


class Canvas(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    """A block-diffusion model's draft of what follows the pieces so far. Each replaces the last."""

    index: int  # which canvas of the answer, from 0
    step: int  # from 1
    most_steps: int
    # One of each for every position.
    token_ids: list[int]  # the likeliest
    texts: list[str]  # they join to the draft, and are empty from where the answer would end
    accepted: list[bool]  # the others are drawn afresh for the next step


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
    completion_probabilities: list[TokenProbs] | None = None  # with `n_probs`, one for each token
