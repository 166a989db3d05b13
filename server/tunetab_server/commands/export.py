"""`tunetab export`: an adapter as files for transformers, llama.cpp or Ollama."""

import argparse
import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import get_args

from tunetab.errors import TunetabError
from tunetab.export.card import usage
from tunetab.export.check import check_export
from tunetab.export.checksums import CHECKSUMS_FILE
from tunetab.export.comparison import Live, load_to_compare
from tunetab.export.contents import Contents, plan_export
from tunetab.export.output import FolderOutput, total_size, write_files
from tunetab.export.provenance import describe_training, prompting_of, question_of
from tunetab.export.request import TYPES, Export, ExportType, choose_type
from tunetab.formats.manifest import ModelSource
from tunetab.formats.peft import LoraWeights
from tunetab.formats.quantization.settings import AS_STORED, Quantization
from tunetab.models.config import read_config
from tunetab.models.lora import check_lora
from tunetab_server.commands._adapter_origin import AdapterOrigin, find_origin
from tunetab_server.commands._adapters import read_adapter
from tunetab_server.commands._export_place import ExportPlace
from tunetab_server.commands._models import native_device, open_with_weights, open_without_weights
from tunetab_server.commands._options import MODEL_HELP
from tunetab_server.progress import Progress, tell

HELP = "write an adapter, or a model with it merged in, for other programs"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="M", help=MODEL_HELP)
    parser.add_argument(
        "--adapter",
        required=True,
        type=Path,
        metavar="DIR",
        help="a PEFT adapter's folder, or a checkpoint file",
    )
    parser.add_argument(
        "--format",
        required=True,
        choices=TYPES,
        help="peft and merged are for transformers; gguf and gguf-lora for llama.cpp and Ollama",
    )
    parser.add_argument(
        "--out", required=True, metavar="PATH", help="a new folder or, for GGUF, a new file"
    )
    parser.add_argument(
        "--dtype",
        type=str.lower,
        choices=get_args(ExportType),
        help="of the weights (default: f16 if merged, else f32); q8_0 is for gguf, bf16 for peft",
    )
    parser.add_argument(
        "--base",
        choices=["trained", "original"],
        help="if training quantised the model, which weights to merge into (default: trained)",
    )
    parser.add_argument(
        "--system", metavar="TEXT", help="the default system prompt (default: that of the run)"
    )
    parser.add_argument(
        "--no-check", action="store_true", help="read the export back, but do not run it"
    )
    parser.add_argument(
        "--push-to-hub", metavar="OWNER/NAME", help="also upload it to the Hugging Face Hub"
    )
    parser.add_argument("--public", action="store_true", help="allow a public repository")


def run(args: argparse.Namespace) -> None:
    choose_type(args.format, args.dtype)
    if args.base and args.format not in ("merged", "gguf"):
        raise TunetabError(f"--base is for merging, and the format {args.format} merges nothing.")
    if args.public and not args.push_to_hub:
        raise TunetabError("--public needs --push-to-hub.")
    place = ExportPlace(args.out, args.format)
    if args.push_to_hub:
        # Importing huggingface_hub is slow, and most exports do not need it.
        from tunetab_server.hub_upload import check_upload, push_files

        check_upload(args.push_to_hub, private=not args.public)
    paths = asyncio.run(_export(args, place))
    if args.push_to_hub:
        tell(f"Uploaded to {push_files(paths, args.push_to_hub, private=not args.public)}")


async def _export(args: argparse.Namespace, place: ExportPlace) -> list[Path]:
    adapter = read_adapter(args.adapter)
    origin = await find_origin(args.adapter, adapter)
    export, trained = _describe(args, place, adapter, origin)
    contents = await plan_export(export, rename=place.rename)
    tell(export.base_note)
    system = export.prompting.system_prompt
    tell(f"System prompt: {system!r:.200}" if system else "No system prompt; --system adds one.")
    for warning in contents.warnings:
        tell(f"Warning: {warning}")

    checksums = place.rename(CHECKSUMS_FILE)
    with place.writing(total_size(contents.files)) as draft:
        output = FolderOutput(draft)
        with Progress("Writing") as progress:
            await write_files(contents.files, output, checksums=checksums, on_progress=progress)
        question = question_of(origin.state if origin else None)
        await _check(export, contents, output, None if args.no_check else trained, question)
    print(place.target)
    paths = {usual: str(place.folder / name) for usual, name in contents.names.items()}
    tell(f"\n{usage(export, paths, at=str(place.target), base=export.base.manifest.name)}")
    return [place.folder / name for name in [*contents.files, checksums]]


def _describe(
    args: argparse.Namespace, place: ExportPlace, adapter: LoraWeights, origin: AdapterOrigin | None
) -> tuple[Export, ModelSource]:
    """The export, and the model to compare it with."""
    # The wrong model is refused before its long download.
    check_lora(read_config(open_without_weights(args.model).manifest.config), adapter)
    original = open_with_weights(args.model, AS_STORED)
    trained = _trained_on(args.model, original, origin) if origin else None
    if origin and trained is None:
        tell(f"Warning: {args.model} does not have the weights that the adapter was trained on.")
    if args.base == "trained" and trained is None:
        raise TunetabError(
            "The weights that the adapter was trained on are not known. Name the run's own "
            "adapter folder, and the model that the run used."
        )
    training = None
    if origin and origin.step is not None:
        training = describe_training(origin.state, origin.step, origin.process)
    export = Export(
        format=args.format,
        base=original if args.base == "original" else trained or original,
        adapter=adapter,
        dtype=args.dtype,
        name=place.name,
        prompting=prompting_of(origin.state if origin else None).under(args.system),
        trained_on=trained.manifest if trained else None,
        training=training,
    )
    return export, trained or original


def _trained_on(name: str, original: ModelSource, origin: AdapterOrigin) -> ModelSource | None:
    if original.manifest.fingerprint == origin.base_fingerprint:
        return original
    try:
        variant = open_with_weights(
            name, origin.process.model if origin.process else Quantization()
        )
    except TunetabError:  # the run's settings do not fit it, as when it is quantised already
        return None
    return variant if variant.manifest.fingerprint == origin.base_fingerprint else None


async def _check(
    export: Export,
    contents: Contents,
    output: FolderOutput,
    trained: ModelSource | None,
    question: str,
) -> None:
    with ExitStack() as bars:

        def begin(stage: str, in_bytes: bool) -> Progress:
            bars.close()
            return bars.enter_context(Progress(stage, unit="B" if in_bytes else "token"))

        @asynccontextmanager
        async def open_live(source: ModelSource) -> AsyncIterator[Live]:
            async with native_device() as device:
                model = await load_to_compare(device, source, begin("Loading the model", True))
                yield Live(model, model.dispose)

        live = partial(open_live, trained) if trained else None
        check = await check_export(export, contents, output, live, question=question, begin=begin)
    tell(check.summary)
    if check.warning:
        tell(f"Warning: {check.warning}")
