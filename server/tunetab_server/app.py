"""The web application: the page, the runtime, and the store's models."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Annotated, Any

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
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
from tunetab.formats.quantization.settings import Quantization
from tunetab.formats.settings import read_settings
from tunetab_server import assets
from tunetab_server.blobs import Blobs, DamagedBlobError
from tunetab_server.catalog import Catalog
from tunetab_server.guard import SameOriginGuard
from tunetab_server.import_stream import import_lines
from tunetab_server.importing.origin import Origin
from tunetab_server.nvml import read_gpu_status
from tunetab_server.page import GENERATED, Hosting, render_page
from tunetab_server.progress import tell
from tunetab_server.publishing.publication import Publication
from tunetab_server.store import ModelStore

IMMUTABLE = "public, max-age=31536000, immutable"
MAX_REQUEST_BYTES = 16 << 10


class _ModelRequest(Quantization, frozen=True, kw_only=True):
    name: Annotated[str, msgspec.Meta(min_length=1)]


def create_app(
    store: ModelStore, *, offered: Iterable[Origin] = (), extra_routes: Sequence[BaseRoute] = ()
) -> Starlette:
    """`offered` are the user's own choices, and the only folders that the page can import."""
    catalog = Catalog(store, offered)

    # Starlette runs the plain functions in threads, so their disk work blocks nobody.

    def models(request: Request) -> Response:
        return Response(msgspec.json.encode(catalog.list()), media_type="application/json")

    def gpu(request: Request) -> Response:
        return Response(msgspec.json.encode(read_gpu_status()), media_type="application/json")

    async def imports(request: Request) -> Response:
        asked = await _read_model_request(request)
        lines = import_lines(catalog, asked.name.strip(), asked)
        return StreamingResponse(lines, media_type="application/x-ndjson")

    async def plans(request: Request) -> Response:
        asked = await _read_model_request(request)
        try:
            planned = await run_in_threadpool(catalog.plan, asked.name.strip(), asked)
        except TunetabError as error:
            raise HTTPException(422, str(error)) from error
        return Response(msgspec.json.encode(planned), media_type="application/json")

    def manifest(request: Request) -> Response:
        model = store.find(request.path_params["key"])
        if model is None:
            raise HTTPException(404, "This model has not been imported.")
        return _revalidated(msgspec.json.encode(model.manifest), "manifest.json", request)

    def blob(request: Request) -> Response:
        return _send_blob(store.blobs, request.path_params["sha256"])

    return Starlette(
        routes=[
            *extra_routes,
            *_page_routes("server"),
            Route("/api/models", models),
            Route("/api/gpu", gpu),
            Route("/api/imports", imports, methods=["POST"]),
            Route("/api/plans", plans, methods=["POST"]),
            Route("/models/{key}/manifest.json", manifest),
            Route("/blobs/{sha256}", blob),
        ],
        middleware=[Middleware(SameOriginGuard)],
        exception_handlers={TunetabError: _show_refusal},
    )


def create_shared_app(
    publication: Publication, blobs: Blobs, *, names: Collection[str] = ()
) -> Starlette:
    """For other machines: it only hands out the publication, and no answer names a local path."""
    documents = publication.documents

    def published(request: Request) -> Response:
        path = request.path_params["path"]
        if path in documents:
            return _revalidated(documents[path], path, request)
        folder, _, sha256 = path.partition("/")
        if folder == "blobs" and sha256 in publication.stored:
            try:
                return _send_blob(blobs, sha256)
            except DamagedBlobError as error:
                tell(f"tunetab: {error}")
        raise HTTPException(404, "This server has no such file.")

    return Starlette(
        routes=[*_page_routes("shared"), Route("/{path:path}", published)],
        middleware=[Middleware(SameOriginGuard, any_address=True, names=names)],
    )


def _page_routes(hosting: Hosting) -> list[BaseRoute]:
    """Made at each request, so that a reload picks up edits to a checkout."""
    assets.require_vendored_libraries()

    def generated(path: str, make: Callable[[], bytes]) -> Route:
        return Route(f"/{path}", lambda request: _revalidated(make(), path, request))

    return [
        Route("/", lambda _: HTMLResponse(render_page(hosting))),
        *(generated(path, make) for path, make in GENERATED.items()),
        Mount("/static", assets.WebFiles()),
    ]


def _revalidated(content: bytes, path: str, request: Request) -> Response:
    """A response tagged by its content, or 304 when the browser already has it."""
    tag = f'"{hashlib.sha256(content).hexdigest()}"'
    if tag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers={"ETag": tag})
    return Response(content, media_type=assets.media_type_of(path), headers={"ETag": tag})


def _send_blob(blobs: Blobs, sha256: str) -> Response:
    try:
        path = blobs.verified_path(sha256)
    except FileNotFoundError:
        raise HTTPException(404, "The model store has no such file.") from None
    headers = {"Cache-Control": IMMUTABLE, "ETag": f'"{sha256}"'}
    return _BlobResponse(path, media_type="application/octet-stream", headers=headers)


class _BlobResponse(FileResponse):
    chunk_size = 256 << 10  # each chunk costs a trip to a thread, and a slow client holds three


def _show_refusal(request: Request, error: Exception) -> Response:
    return PlainTextResponse(str(error), status_code=500)


async def _read_model_request(request: Request) -> _ModelRequest:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_REQUEST_BYTES:
            raise HTTPException(413, f"A request may have {MAX_REQUEST_BYTES:,} bytes.")
    try:
        given = msgspec.json.decode(body, type=dict[str, Any])
        return read_settings(_ModelRequest, {"name": None} | given)
    except (msgspec.MsgspecError, UnicodeDecodeError, TunetabError) as error:
        raise HTTPException(400, f'Expected {{"name": "owner/name"}}: {error}') from error
