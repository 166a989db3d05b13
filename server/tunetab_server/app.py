"""The web application: the page, the runtime, and the store's models."""

from collections.abc import Iterable, Sequence
from typing import Annotated

import jinja2
import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import (
    FileResponse,
    HTMLResponse,
    PlainTextResponse,
    Response,
    StreamingResponse,
)
from starlette.routing import BaseRoute, Mount, Route

from tunetab.errors import TunetabError
from tunetab_server import assets
from tunetab_server.catalog import Catalog
from tunetab_server.guard import SameOriginGuard
from tunetab_server.import_stream import import_lines
from tunetab_server.importing.origin import Origin
from tunetab_server.store import ModelStore

IMMUTABLE = "public, max-age=31536000, immutable"
MAX_REQUEST_BYTES = 16 << 10


class _ImportRequest(msgspec.Struct, forbid_unknown_fields=True):
    name: Annotated[str, msgspec.Meta(min_length=1)]


def create_app(
    store: ModelStore, *, offered: Iterable[Origin] = (), extra_routes: Sequence[BaseRoute] = ()
) -> Starlette:
    """`offered` are the user's own choices, and the only folders that the page can import."""
    assets.require_vendored_libraries()
    catalog = Catalog(store, offered)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(assets.WEB_ROOT / "templates"), autoescape=True
    )

    # Starlette runs the plain functions in threads, so their disk work blocks nobody.

    def page(request: Request) -> Response:
        return HTMLResponse(templates.get_template("index.html").render())

    def runtime(request: Request) -> Response:
        archive = assets.zip_files(assets.runtime_files())
        return assets.revalidated(
            archive, media_type="application/zip", request_headers=request.headers
        )

    def models(request: Request) -> Response:
        return Response(msgspec.json.encode(catalog.list()), media_type="application/json")

    async def imports(request: Request) -> Response:
        name = await _read_model_name(request)
        return StreamingResponse(import_lines(catalog, name), media_type="application/x-ndjson")

    def manifest(request: Request) -> Response:
        model = store.find(request.path_params["key"])
        if model is None:
            raise HTTPException(404, "This model has not been imported.")
        content = msgspec.json.encode(model.manifest)
        return assets.revalidated(
            content, media_type="application/json", request_headers=request.headers
        )

    def blob(request: Request) -> Response:
        sha256 = request.path_params["sha256"]
        try:
            path = store.blobs.verified_path(sha256)
        except FileNotFoundError:
            raise HTTPException(404, "The model store has no such file.") from None
        headers = {"Cache-Control": IMMUTABLE, "ETag": f'"{sha256}"'}
        return _BlobResponse(path, media_type="application/octet-stream", headers=headers)

    return Starlette(
        routes=[
            *extra_routes,
            Route("/", page),
            Route("/api/models", models),
            Route("/api/imports", imports, methods=["POST"]),
            Route("/models/{key}/manifest.json", manifest),
            Route("/blobs/{sha256}", blob),
            Route("/static/runtime.zip", runtime),
            Mount("/static", assets.WebFiles()),
        ],
        middleware=[Middleware(SameOriginGuard)],
        exception_handlers={TunetabError: _show_refusal},
    )


class _BlobResponse(FileResponse):
    chunk_size = 1 << 20  # each chunk costs a trip to a thread


def _show_refusal(request: Request, error: Exception) -> Response:
    return PlainTextResponse(str(error), status_code=500)


async def _read_model_name(request: Request) -> str:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_REQUEST_BYTES:
            raise HTTPException(413, f"A request may have {MAX_REQUEST_BYTES:,} bytes.")
    try:
        return msgspec.json.decode(body, type=_ImportRequest).name.strip()
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise HTTPException(400, f'Expected {{"name": "owner/name"}}: {error}') from error
