"""`tunetab generate`: one completion, with or without an adapter."""

import argparse
import asyncio
import json
from contextlib import ExitStack
from pathlib import Path

import msgspec

from tunetab.errors import TunetabError
from tunetab.formats.settings import with_settings
from tunetab.generation.completion import CompletionParams, CompletionResult, Piece
from tunetab.generation.generator import DEFAULT_CONTEXT, Generator, prompt_ids
from tunetab.models.config import read_config
from tunetab.models.lora import Adapter, check_lora
from tunetab.text.chat import ChatFormat
from tunetab_server.commands import _inputs as inputs

HELP = "answer a prompt on this machine's GPU"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="M", help=inputs.MODEL_HELP)
    inputs.add_quantize_options(parser)
    parser.add_argument(
        "--adapter", type=Path, metavar="DIR", help="a PEFT adapter's folder, or a checkpoint file"
    )
    parser.add_argument("--prompt", required=True, metavar="TEXT", help="the user's message")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--system", metavar="TEXT", help="a system message to put before it")
    form.add_argument("--raw", action="store_true", help="skip the chat template")
    parser.add_argument(
        "--n-ctx", type=int, metavar="N", help="tokens of context (default: as many as needed)"
    )
    inputs.add_set_option(parser, example="temperature=0")
    parser.add_argument("--json", action="store_true", help="print the whole result as JSON")


def run(args: argparse.Namespace) -> None:
    asyncio.run(_generate(args))


async def _generate(args: argparse.Namespace) -> None:
    params = with_settings(CompletionParams(), inputs.read_assignments(args.assignments))
    quantization = inputs.read_quantize_options(args)
    weights = inputs.read_adapter(args.adapter) if args.adapter else None
    source = inputs.open_without_weights(args.model)
    config = read_config(source.manifest.config)
    if weights is not None:
        check_lora(config, weights)
    if args.n_ctx is not None and not 0 < args.n_ctx <= config.max_positions:
        raise TunetabError(
            f"--n-ctx is {args.n_ctx}, and this model takes 1 to {config.max_positions}."
        )

    chat = await ChatFormat.load(source)
    turns = {"system": args.system, "user": args.prompt}
    messages = [{"role": role, "content": text} for role, text in turns.items() if text is not None]
    prompt = args.prompt if args.raw else messages
    ids = prompt_ids(prompt, chat, config, n_ctx=args.n_ctx or config.max_positions)
    room = DEFAULT_CONTEXT if params.n_predict == -1 else params.n_predict
    n_ctx = args.n_ctx or min(len(ids) + room, config.max_positions)

    async with inputs.loaded_model(args.model, quantization) as model:
        with ExitStack() as cleanup:
            adapter = await Adapter.create(model, weights) if weights else None
            if adapter is not None:
                cleanup.callback(adapter.dispose)
            generator = await Generator.create(model, chat, adapter, n_ctx=n_ctx)
            cleanup.callback(generator.dispose)
            async for event in generator.generate(ids, params):
                _show(event, as_json=args.json, n_ctx=n_ctx)
                await asyncio.sleep(0)  # asyncio delivers Ctrl-C only where a task yields


def _show(event: Piece | CompletionResult, *, as_json: bool, n_ctx: int) -> None:
    if isinstance(event, Piece):
        if not as_json:
            print(event.text, end="", flush=True)
        return
    result = msgspec.to_builtins(event)
    del result["type"]
    print(json.dumps(result) if as_json else "", flush=True)
    if event.truncated:
        inputs.tell(f"Warning: the answer was cut where the context of {n_ctx:,} tokens filled up.")
