"""What the browser loads: the files under web/, and Python packages as zip archives."""

import io
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path

from starlette.responses import Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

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
    ".whl": "application/zip",
    ".woff2": "font/woff2",
    ".zip": "application/zip",
}


def media_type_of(path: str) -> str:
    return MEDIA_TYPES.get(Path(path).suffix, "application/octet-stream")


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
        response.headers["Content-Type"] = media_type_of(scope["path"])
        return response


def files_under(path: Path, *, name: str) -> dict[str, bytes]:
    """A folder or a single file, by the paths that its files get when it is called `name`."""
    if path.is_file():
        return {name: path.read_bytes()}
    inside = {file.relative_to(path): file for file in path.rglob("*") if file.is_file()}
    return {
        f"{name}/{relative.as_posix()}": file.read_bytes()
        for relative, file in inside.items()
        if not any(part == "__pycache__" or part.startswith(".") for part in relative.parts)
    }


def zip_files(files: Mapping[str, bytes]) -> bytes:
    """The same contents give the same bytes. Uncompressed, as inflating is slow in the tab."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(files):
            archive.writestr(zipfile.ZipInfo(name), files[name])
    return buffer.getvalue()
