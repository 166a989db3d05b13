"""The `tunetab` command: finds the subcommands and turns refusals into one line."""

import argparse
import importlib
import importlib.metadata
import io
import os
import pkgutil
import sys
from collections.abc import Sequence

from tunetab.errors import TunetabError
from tunetab_server import commands
from tunetab_server.progress import tell

DEFAULT_COMMAND = "serve"
TOP_LEVEL_OPTIONS = ("-h", "--help", "--version")
INTERRUPTED = 130  # what shells report for Ctrl-C


def build_parser(only: str | None = None) -> argparse.ArgumentParser:
    """`only` spares importing the other subcommands, when it names one."""
    parser = argparse.ArgumentParser(
        prog="tunetab",
        description="Fine-tune and run language models in a browser tab.",
        epilog=f"Without a command, tunetab runs '{DEFAULT_COMMAND}'.",
    )
    parser.add_argument("--version", action=_PrintVersion, nargs=0, help="print the version")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    modules = pkgutil.iter_modules(commands.__path__)
    names = [module.name for module in modules if not module.name.startswith("_")]
    for name in [only] if only is not None and only in names else names:
        command = importlib.import_module(f"{commands.__name__}.{name}")
        subparser = subparsers.add_parser(name, help=command.HELP, description=command.HELP)
        command.add_arguments(subparser)
        subparser.set_defaults(run_command=command.run)
    return parser


class _PrintVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(f"tunetab {importlib.metadata.version('tunetab')}")
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in TOP_LEVEL_OPTIONS):
        arguments.insert(0, DEFAULT_COMMAND)
    args = build_parser(arguments[0]).parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A pipe otherwise gets the system's code page, which cannot hold every answer.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        args.run_command(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has gone, as with `| head`. Python would complain again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (TunetabError, OSError) as error:
        tell(f"tunetab: {error}")
        return 1
    except MemoryError as error:
        tell(f"tunetab: This machine ran out of memory. {error}".rstrip())
        return 1
    except KeyboardInterrupt:
        tell("tunetab: interrupted")
        return INTERRUPTED
    return 0
