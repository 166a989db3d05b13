"""The options that several commands have."""

import argparse

from tunetab.errors import TunetabError
from tunetab.formats.quantization.quantize import QUANTIZERS
from tunetab.formats.quantization.settings import Quantization, QuantizeKwargs

MODEL_HELP = "a Hugging Face id, a local folder or a .gguf file"


def add_set_option(parser: argparse.ArgumentParser, *, example: str) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        dest="assignments",
        metavar="KEY=VALUE",
        help=f"change a setting, as in {example}; may be repeated",
    )


def add_quantize_options(parser: argparse.ArgumentParser) -> None:
    choices = ", ".join(["false", "true", *QUANTIZERS])
    parser.add_argument(
        "--quantize",
        nargs="?",
        const="true",
        metavar="TYPE",
        help=f"the type of the weights: {choices} (default: small models as stored, others q8_0)",
    )
    parser.add_argument(
        "--quantize-te", metavar="TYPE", help="that of the embedding (default: as the rest)"
    )
    parser.add_argument(
        "--exclude",
        action="append",
        default=[],
        metavar="PATTERN",
        help="leave these tensors as stored, as in down_proj or layers.0; may be repeated",
    )


def read_quantize_options(args: argparse.Namespace) -> Quantization:
    return Quantization(
        quantize=args.quantize,
        quantize_te=args.quantize_te,
        quantize_kwargs=QuantizeKwargs(exclude=tuple(args.exclude)),
    )


def read_assignments(assignments: list[str]) -> dict[str, str]:
    changes = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise TunetabError(f"--set takes KEY=VALUE, not {assignment!r}.")
        changes[key.strip()] = value
    return changes
