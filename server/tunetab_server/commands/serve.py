"""`tunetab serve`: the page."""

import argparse
import ipaddress
import re
import threading
import webbrowser
from contextlib import suppress

from starlette.applications import Starlette

from tunetab.errors import TunetabError
from tunetab.formats.quantization.settings import DEFAULT_QUANTIZATION
from tunetab.models.weight_plan import plan_for_manifest
from tunetab_server.app import create_app, create_shared_app
from tunetab_server.importing.locate import locate
from tunetab_server.listening import LOOPBACK, Server
from tunetab_server.progress import Progress, tell
from tunetab_server.publishing.publication import Publication
from tunetab_server.store import ModelStore

HELP = "serve the page on this machine and open it"

DEFAULT_PORT = 7438
MAX_PORT = 65535

SHARING = """\
Whoever can reach this server can download these models, with no sign-in:
{models}
It imports nothing more, and visitors' data stays in their browsers.
Browsers give WebGPU only to localhost and HTTPS, so other machines cannot train over plain HTTP.
Put an HTTPS proxy in front of this port, and give its name with --name."""


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > MAX_PORT:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to {MAX_PORT}")
    return int(text)


def _address(text: str) -> str:
    try:
        return str(ipaddress.ip_address(LOOPBACK if text == "localhost" else text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not an IP address") from None


def _name(text: str) -> str:
    if not re.fullmatch(r"[\w.-]+", text, re.ASCII):
        raise argparse.ArgumentTypeError(f"{text!r} is not a host name without scheme and port")
    return text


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
    sharing = parser.add_argument_group(
        "sharing with other machines",
        "The server then imports nothing for the page. It serves the models given with --model or, "
        "without that, all that are already imported.",
    )
    sharing.add_argument(
        "--host",
        type=_address,
        default=LOOPBACK,
        metavar="ADDRESS",
        help="listen at this IP address; 0.0.0.0 is all of them (default: %(default)s)",
    )
    sharing.add_argument(
        "--name",
        type=_name,
        action="append",
        default=[],
        help="also answer at this host name, such as an HTTPS proxy's; may be repeated",
    )


def run(args: argparse.Namespace) -> None:
    store = ModelStore()
    if args.name or not ipaddress.ip_address(args.host).is_loopback:
        app = _shared_app(store, args.model, names=args.name)
    else:
        app = create_app(store, offered=[locate(name) for name in args.model])
    server = Server(app, port=args.port, address=args.host)
    with suppress(KeyboardInterrupt):
        print(f"Tunetab is at {server.url}", flush=True)
        tell("Ctrl-C stops it.")
        if not args.no_open:
            # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        server.run()


def _shared_app(store: ModelStore, chosen: list[str], *, names: list[str]) -> Starlette:
    publication = Publication()
    for name in chosen:
        with Progress(f"Importing {name}") as progress:
            publication.add(store.open(name, progress))
    for model in [] if chosen else filter(store.is_whole, store.models()):
        default = plan_for_manifest(model.manifest, DEFAULT_QUANTIZATION)
        publication.add(store.find_variant(model, default) or model)
    if not publication.listed:
        raise TunetabError(
            "A server for other machines serves only imported models, and there is none yet. "
            "Name one with --model."
        )
    tell(SHARING.format(models="\n".join(f"  {model.name}" for model in publication.listed)))
    return create_shared_app(publication, store.blobs, names=names)
