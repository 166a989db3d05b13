"""`tunetab info`: what a model is, without loading or downloading its weights."""

import argparse
from collections.abc import Iterator

import msgspec

from tunetab_server.commands._options import MODEL_HELP
from tunetab_server.model_info import VOCABULARY_KEYS, ModelInfo, Shape, model_info

HELP = "describe a model without loading or downloading its weights"

VALUE_COLUMNS = 70


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="M", help=MODEL_HELP)
    parser.add_argument(
        "--skip",
        action="append",
        default=[],
        metavar="KEY",
        help="leave out this metadata key, as a GGUF file's vocabulary is; may be repeated",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object, values uncut")


def run(args: argparse.Namespace) -> None:
    info = model_info(args.model, skip={*VOCABULARY_KEYS, *args.skip})
    if args.json:
        print(msgspec.json.encode(info).decode())
        return
    for line in _lines(info):
        # A model's files are a stranger's text, which must not steer the terminal.
        print("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line))


def _lines(info: ModelInfo) -> Iterator[str]:
    facts = {
        "Model": info.name,
        "Revision": info.revision,
        "Architecture": info.architecture,
        "Shape": info.shape and _describe_shape(info.shape),
        "Parameters": info.parameters and f"{info.parameters:,}",
        "Context": info.context_length and f"{info.context_length:,} tokens",
        "Weights": info.size and f"{info.size / 1e6:,.1f} MB, {info.format}",
        "Not usable": info.refusal,
    }
    yield from (f"{label + ':':<14}{fact}" for label, fact in facts.items() if fact)
    if info.tensor_types:
        yield ""
        yield f"{'Type':<8}{'Tensors':>8}{'Parameters':>17}{'MB':>10}"
    for kind, total in info.tensor_types.items():
        yield f"{kind:<8}{total.tensors:>8,}{total.parameters:>17,}{total.size / 1e6:>10,.1f}"
    yield ""
    for key, value in info.metadata.items():
        text = msgspec.json.encode(value).decode()
        yield f"{key} = {text[:VALUE_COLUMNS]}{'...' if len(text) > VALUE_COLUMNS else ''}"


def _describe_shape(shape: Shape) -> str:
    parts = [f"{shape.layers} layers"]
    if recurrent := shape.layers - shape.attention_layers:
        parts[0] += f" ({recurrent} DeltaNet)"
    parts += [f"hidden {shape.hidden_size}", f"MLP {shape.intermediate_size}"]
    if shape.heads:
        parts.append(f"{shape.heads} query and {shape.kv_heads} KV heads of {shape.head_size}")
    parts.append(f"vocabulary {shape.vocab_size:,}{' (tied)' if shape.tied_embeddings else ''}")
    return ", ".join(parts)
