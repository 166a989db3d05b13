"""`tunetab generate`: one completion, with or without an adapter."""

import argparse
import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import ExitStack, aclosing
from pathlib import Path
from typing import get_args

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.settings import with_settings
from tunetab.generation.answer import Event
from tunetab.generation.completion import Canvas, CompletionParams, CompletionResult, Piece
from tunetab.generation.context import check_scale
from tunetab.generation.diffusion.params import check_params
from tunetab.generation.generator import Generator
from tunetab.generation.options import DEFAULT_CONTEXT
from tunetab.generation.prompts import first_turn, prompt_ids
from tunetab.generation.reasoning import with_thinking
from tunetab.generation.sampling.guidance import negative_ids
from tunetab.generation.sampling.lexicon import Lexicon
from tunetab.generation.sampling.sampler import Sampler
from tunetab.models.config import read_config
from tunetab.ops.kv_cache import CacheType
from tunetab.text.chat import ChatFormat
from tunetab_server.commands._adapter_origin import AdapterOrigin, find_origin, quantization_for
from tunetab_server.commands._adapters import read_adapter_for
from tunetab_server.commands._models import loaded_model, open_without_weights
from tunetab_server.commands._options import (
    MODEL_HELP,
    add_quantize_options,
    add_set_option,
    read_assignments,
    read_quantize_options,
)
from tunetab_server.progress import Progress, tell

HELP = "answer a prompt on this machine's GPU"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="M", help=MODEL_HELP)
    add_quantize_options(parser)
    parser.add_argument(
        "--adapter",
        type=Path,
        metavar="DIR",
        help="a PEFT adapter's folder, a LoRA GGUF file or a checkpoint file",
    )
    parser.add_argument(
        "--adapter-scale", type=float, metavar="X", help="the adapter's strength (default: 1)"
    )
    parser.add_argument("--prompt", required=True, metavar="TEXT", help="the user's message")
    form = parser.add_mutually_exclusive_group()
    form.add_argument(
        "--system", metavar="TEXT", help="a system message (default: that of the adapter's run)"
    )
    form.add_argument("--raw", action="store_true", help="skip the chat template")
    parser.add_argument(
        "--n-ctx", type=int, metavar="N", help="tokens of context (default: as many as needed)"
    )
    parser.add_argument(
        "--cache-type",
        choices=get_args(CacheType),
        default="f32",
        help="of the cached keys and values (default: %(default)s)",
    )
    add_set_option(parser, example="temperature=0")
    parser.add_argument("--json", action="store_true", help="print the whole result as JSON")


def run(args: argparse.Namespace) -> None:
    asyncio.run(_generate(args))


async def _generate(args: argparse.Namespace) -> None:
    assignments = read_assignments(args.assignments)
    params = with_settings(CompletionParams(), assignments)
    quantization = read_quantize_options(args)
    if args.adapter_scale is not None and args.adapter is None:
        raise TunetabError("--adapter-scale needs --adapter.")
    scale = 1.0 if args.adapter_scale is None else check_scale(args.adapter_scale)
    source = open_without_weights(args.model)
    config = read_config(source.manifest.config)
    weights = read_adapter_for(args.adapter, config) if args.adapter else None
    # An adapter answers as it did in training only under the same prompt and on the same weights.
    origin = await find_origin(args.adapter, weights) if weights else None
    if origin:
        params = with_settings(params, with_thinking(assignments, trained=origin.state.thinking))
    quantization = quantization_for(source, quantization, origin)
    if args.n_ctx is not None and not 0 < args.n_ctx <= config.max_positions:
        raise TunetabError(
            f"--n-ctx is {args.n_ctx}, and this model takes 1 to {config.max_positions}."
        )

    chat = await ChatFormat.load(source)
    check_params(params, config, chat, named=assignments)
    prompt = args.prompt
    if not args.raw:
        system = _trained_system_prompt(origin) if args.system is None else args.system
        prompt = first_turn(prompt, system=system)
    most = args.n_ctx or config.max_positions
    ids = prompt_ids(prompt, chat, config, n_ctx=most, thinking=params.enable_thinking)
    Sampler(params, Lexicon(chat, config.vocab_size), ids)  # refuses a bad grammar or bias now
    negative = negative_ids(prompt, ids, params, chat)
    room = DEFAULT_CONTEXT if params.n_predict == -1 else params.n_predict
    n_ctx = args.n_ctx or min(max(len(ids), len(negative or ())) + room, config.max_positions)

    async with loaded_model(args.model, quantization) as model:
        generator = await Generator.create(
            model,
            chat,
            weights,
            adapter_scale=scale,
            n_ctx=n_ctx,
            n_parallel=1 if negative is None else 2,
            n_checkpoints=0,  # there is no next turn to go back for
            cache_type_k=args.cache_type,
            cache_type_v=args.cache_type,
        )
        try:
            async with aclosing(generator.generate(prompt, params)) as events:
                await _follow(events, as_json=args.json, n_ctx=n_ctx)
        finally:
            await generator.release()


def _trained_system_prompt(origin: AdapterOrigin | None) -> str | None:
    system = origin.state.system_prompt if origin else None
    if system:
        tell(f"System prompt, as in training: {system!r:.200}")
    return system


async def _follow(events: AsyncIterator[Event], *, as_json: bool, n_ctx: int) -> None:
    with ExitStack() as drafting:
        progress = drafting.enter_context(Progress("Denoising", unit="step"))
        async for event in events:
            if not isinstance(event, Canvas):
                drafting.close()
                _show(event, as_json=as_json, n_ctx=n_ctx)
            elif event.index == 0:  # later, a bar would break into the line of the answer
                accepted = f"{sum(event.accepted)} of {len(event.accepted)} tokens accepted"
                progress(event.step, event.most_steps, accepted)


def _show(event: Piece | CompletionResult, *, as_json: bool, n_ctx: int) -> None:
    if isinstance(event, Piece):
        if not as_json:
            print(event.text, end="", flush=True)
        return
    result = msgspec.to_builtins(event)
    del result["type"]
    print(json.dumps(result) if as_json else "", flush=True)
    if event.truncated:
        tell(f"Warning: the answer was cut where the context of {n_ctx:,} tokens filled up.")
