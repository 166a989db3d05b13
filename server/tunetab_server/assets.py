"""What the browser loads: the files under web/, and Python packages as zip archives."""

import hashlib
import io
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path

from starlette.responses import Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

import tunetab
from tunetab.errors import TunetabError

_PACKAGE = Path(__file__).resolve().parent
WEB_ROOT = _PACKAGE / "web" if (_PACKAGE / "web").is_dir() else _PACKAGE.parents[1] / "web"

# Our own table, because the system's may call .js plain text (as some Windows registries do),
# and a browser refuses modules and wasm of the wrong type.
MEDIA_TYPES = {
    ".css": "text/css; charset=utf-8",
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".json": "application/json",
    ".mjs": "text/javascript; charset=utf-8",
    ".png": "image/png",
    ".svg": "image/svg+xml",
    ".wasm": "application/wasm",
    ".zip": "application/zip",
}


def require_vendored_libraries() -> None:
    if not (WEB_ROOT / "vendor" / "contents.json").is_file():
        raise TunetabError(
            f"The page's libraries are missing from {WEB_ROOT / 'vendor'}. "
            "In a checkout, `pip install -e .` fetches them."
        )


class WebFiles(StaticFiles):
    def __init__(self) -> None:
        # Some installers link each file to their cache.
        super().__init__(directory=WEB_ROOT, follow_symlink=True)

    def file_response(
        self,
        full_path: str | os.PathLike[str],
        stat_result: os.stat_result,
        scope: Scope,
        status_code: int = 200,
    ) -> Response:
        response = super().file_response(full_path, stat_result, scope, status_code)
        suffix = Path(scope["path"]).suffix
        response.headers["Content-Type"] = MEDIA_TYPES.get(suffix, "application/octet-stream")
        return response


def files_under(path: Path, *, name: str) -> dict[str, Path]:
    """A package or a single module, by the paths that its files get in an archive."""
    if path.is_file():
        return {name: path}
    inside = {file.relative_to(path): file for file in path.rglob("*") if file.is_file()}
    return {
        f"{name}/{relative.as_posix()}": file
        for relative, file in inside.items()
        if not any(part == "__pycache__" or part.startswith(".") for part in relative.parts)
    }


def runtime_files() -> dict[str, Path]:
    """The installed tunetab package with its kernels, as it is at this moment."""
    from tunetab.gpu.shaders import WGSL_ROOT

    package = files_under(Path(tunetab.__file__).parent, name="tunetab")
    return package | files_under(WGSL_ROOT, name="tunetab/wgsl")


def zip_files(files: Mapping[str, Path]) -> bytes:
    """The same contents give the same bytes. Uncompressed, as inflating is slow in the tab."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(files):
            archive.writestr(zipfile.ZipInfo(name), files[name].read_bytes())
    return buffer.getvalue()


def revalidated(content: bytes, *, media_type: str, request_headers: Mapping[str, str]) -> Response:
    """A response tagged by its content, or 304 when the browser already has it."""
    tag = f'"{hashlib.sha256(content).hexdigest()}"'
    if tag in request_headers.get("if-none-match", ""):
        return Response(status_code=304, headers={"ETag": tag})
    return Response(content, media_type=media_type, headers={"ETag": tag})
