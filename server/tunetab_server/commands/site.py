"""`tunetab site`: the page and one model as a folder for any file host."""

import argparse
import asyncio
import shlex
from pathlib import Path

from tunetab.errors import TunetabError
from tunetab.models.config import read_config
from tunetab.models.lora import check_lora
from tunetab.text.chat import ChatFormat
from tunetab_server import assets
from tunetab_server.commands._adapter_origin import find_origin, quantization_for
from tunetab_server.commands._adapters import read_adapter
from tunetab_server.commands._models import open_with_weights, open_without_weights
from tunetab_server.commands._options import MODEL_HELP, add_quantize_options, read_quantize_options
from tunetab_server.paths import expand_home
from tunetab_server.progress import Progress, tell
from tunetab_server.publishing.folder import SiteFolder
from tunetab_server.publishing.publication import Publication
from tunetab_server.publishing.site import write_files

HELP = "write a static site whose visitors train and chat on their own GPUs"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="M", help=MODEL_HELP)
    parser.add_argument(
        "--adapter", type=Path, metavar="DIR", help="the site opens on a chat with this adapter"
    )
    parser.add_argument("--system", metavar="TEXT", help="the system prompt of that chat")
    parser.add_argument(
        "--out", required=True, type=Path, metavar="DIR", help="new, empty, or an earlier site"
    )
    add_quantize_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.system is not None and args.adapter is None:
        raise TunetabError("--system is for the chat that --adapter opens. Give that too.")
    assets.require_vendored_libraries()
    folder = SiteFolder(expand_home(args.out))
    quantization = read_quantize_options(args)
    adapter = read_adapter(args.adapter) if args.adapter else None
    # What no visitor could use is refused before the long download.
    described = open_without_weights(args.model)
    thinking = False
    if adapter is not None:
        check_lora(read_config(described.manifest.config), adapter)
        origin = asyncio.run(find_origin(args.adapter, adapter))
        quantization = quantization_for(described, quantization, origin)
        thinking = origin is not None and origin.state.thinking
        if origin and origin.state.system_prompt and args.system is None:
            tell(
                "Warning: the adapter was trained under a system prompt, which is only published "
                f"if you give it with --system: {origin.state.system_prompt!r:.200}"
            )
    asyncio.run(ChatFormat.load(described))

    model = open_with_weights(args.model, quantization)
    publication = Publication()
    publication.add(model, adapter=adapter, system=args.system, thinking=thinking)
    with folder.replacing() as new, Progress("Copying the model") as progress:
        write_files(publication, model.blobs, new, on_progress=progress)
        size = sum(path.stat().st_size for path in new.rglob("*") if path.is_file())
    print(folder.path)
    tell(
        f"The site has {size / 1e6:,.1f} MB. Put it on any host with HTTPS, or try it here:\n"
        f"  python -m http.server --bind 127.0.0.1 --directory {shlex.quote(str(folder.path))}"
    )
