"""The web application: the page, the runtime, and the store's models."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import jinja2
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
from tunetab_server.catalog import Catalog
from tunetab_server.guard import SameOriginGuard
from tunetab_server.import_stream import import_lines
from tunetab_server.importing.origin import Origin
from tunetab_server.nvml import read_gpu_status
from tunetab_server.store import ModelStore

IMMUTABLE = "public, max-age=31536000, immutable"
MAX_REQUEST_BYTES = 16 << 10


class _ModelRequest(Quantization, frozen=True, kw_only=True):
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
            Route("/api/gpu", gpu),
            Route("/api/imports", imports, methods=["POST"]),
            Route("/api/plans", plans, methods=["POST"]),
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
