"""`tunetab serve`: the page."""

import argparse
import sys
import threading
import webbrowser
from contextlib import suppress

HELP = "serve the page on this machine and open it"

DEFAULT_PORT = 7438
MAX_PORT = 65535


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > MAX_PORT:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to {MAX_PORT}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port",
        type=_port,
        default=DEFAULT_PORT,
        metavar="N",
        help="the browser keeps runs and models separately for each port (default: %(default)s)",
    )
    parser.add_argument("--no-open", action="store_true", help="do not open a browser")
    parser.add_argument(
        "--model",
        action="append",
        default=[],
        metavar="M",
        help="also offer this Hugging Face id, folder or .gguf file in the page; may be repeated",
    )


def run(args: argparse.Namespace) -> None:
    from tunetab_server.app import create_app
    from tunetab_server.importing.locate import locate
    from tunetab_server.listening import LoopbackServer
    from tunetab_server.store import ModelStore

    app = create_app(ModelStore(), offered=[locate(name) for name in args.model])
    server = LoopbackServer(app, port=args.port)
    with suppress(KeyboardInterrupt):
        print(f"Tunetab is at {server.url}", flush=True)
        print("Ctrl-C stops it.", file=sys.stderr)
        if not args.no_open:
            # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        server.run()
