"""A conversation's settings as they are typed, and the completion parameters that they give."""

import json
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from tunetab.errors import TunetabError
from tunetab.formats.nesting import shallow
from tunetab.formats.settings import with_settings
from tunetab.generation.completion import CompletionParams
from tunetab.generation.grammar import Grammar

# Greedy, so that two answers differ because of the adapter and never by chance.
_START = CompletionParams(temperature=0, n_predict=1024)
# The drawn token is nearly always among this many of the likeliest.
_PROBED_TOKENS = 20


class ChatSettings(Struct, frozen=True, kw_only=True):
    system_prompt: str = ""
    strength: float = 1.0
    compare: bool = True  # the base model answers too
    thinking: bool = False
    probabilities: bool = False
    constraint: Literal["none", "json_schema", "grammar"] = "none"
    json_schema: str = ""
    grammar: str = ""
    samplers: dict[str, str] = {}  # by completion parameter; empty or absent: its default


class SamplerField(Struct, kw_only=True):
    key: str
    title: str
    hint: str
    default: str
    common: bool


_COMMON = {
    "temperature": ("Temperature", "0 always takes the likeliest token."),
    "n_predict": ("Longest answer", "In tokens, reasoning included."),
}
_RARE = {
    "top_k": ("Top-k", "0 is off."),
    "top_p": ("Top-p", "1 is off."),
    "min_p": ("Min-p", "0 is off."),
    "typical_p": ("Typical-p", "1 is off."),
    "seed": ("Seed", "-1 is random."),
    "stop": ("Stop text", "Or a JSON list."),
    "penalty_repeat": ("Repeat penalty", "1 is off."),
    "penalty_last_n": ("Penalty window", "In tokens."),
    "penalty_freq": ("Frequency penalty", "0 is off."),
    "penalty_present": ("Presence penalty", "0 is off."),
    "dry_multiplier": ("DRY multiplier", "0 is off."),
    "dry_base": ("DRY base", "At least 1."),
    "dry_allowed_length": ("DRY free length", "In tokens."),
    "dry_penalty_last_n": ("DRY window", "-1 is all."),
    "xtc_probability": ("XTC probability", "0 is off."),
    "xtc_threshold": ("XTC threshold", "Up to 0.5."),
    "mirostat": ("Mirostat", "0 (off), 1 or 2."),
    "mirostat_tau": ("Mirostat target", "In bits."),
    "mirostat_eta": ("Mirostat rate", "How fast it adapts."),
    "logit_bias": ("Logit bias", 'As [["word", -2]].'),
    "guidance_scale": ("Guidance", "1 is off."),
    "negative_prompt": ("Negative prompt", "What guidance avoids."),
}
_OF_DIFFUSION = {
    "max_denoising_steps": ("Steps a canvas", "At most."),
    "entropy_bound": ("Entropy bound", "Higher settles more a step."),
    "t_max": ("First temperature", "Of a canvas."),
    "t_min": ("Last temperature", "Of a canvas."),
    "stability_threshold": ("Stable steps", "Needed to stop early."),
    "confidence_threshold": ("Stopping entropy", "0 never stops early."),
}


def sampler_fields(*, diffusion: bool) -> list[SamplerField]:
    def shown(default: Any) -> str:
        if default is None:
            return "The model's own"
        return f"{default:g}" if isinstance(default, int | float) else ""

    described = _COMMON | _RARE
    if diffusion:
        described = {key: described[key] for key in ("n_predict", "seed", "stop")} | _OF_DIFFUSION
    return [
        SamplerField(
            key=key,
            title=title,
            hint=hint,
            default=shown(getattr(_START, key)),
            common=key in (*_COMMON, "max_denoising_steps"),
        )
        for key, (title, hint) in described.items()
    ]


class Reading(NamedTuple):
    params: CompletionParams
    problems: dict[str, str]  # by sampler, or "json_schema" or "grammar"


def read_chat_settings(settings: ChatSettings, *, diffusion: bool) -> Reading:
    params = CompletionParams(n_predict=_START.n_predict) if diffusion else _START
    problems = {}
    for field in sampler_fields(diffusion=diffusion):
        if typed := settings.samplers.get(field.key):
            try:
                params = with_settings(params, {field.key: typed})
            except TunetabError as error:
                problems[field.key] = str(error).replace(field.key, field.title, 1)
    if diffusion:
        return Reading(replace(params, enable_thinking=settings.thinking), problems)
    if settings.probabilities:
        params = replace(params, n_probs=_PROBED_TOKENS, post_sampling_probs=False)
    try:
        return Reading(_constrained(params, settings), problems)
    except TunetabError as error:
        return Reading(params, problems | {settings.constraint: str(error)})


def _constrained(params: CompletionParams, settings: ChatSettings) -> CompletionParams:
    """A constraint holds from the first token, and so leaves no room for thinking."""
    if settings.constraint == "grammar":
        if not settings.grammar.strip():
            raise TunetabError('Write a GBNF grammar, such as root ::= "yes" | "no".')
        Grammar.from_gbnf(settings.grammar)
        return replace(params, grammar=settings.grammar)
    if settings.constraint == "json_schema":
        try:
            schema = json.loads(shallow(settings.json_schema.strip().encode() or b"{}"))
        except ValueError as error:
            raise TunetabError(f"The schema is not JSON. {error}.") from error
        if not isinstance(schema, dict):
            raise TunetabError('A schema is a JSON object, such as {"type": "object"}.')
        schema = schema or {"type": "object"}
        Grammar.from_json_schema(schema)
        return replace(params, json_schema=schema)
    return replace(params, enable_thinking=settings.thinking)
