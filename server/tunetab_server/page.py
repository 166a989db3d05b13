"""The page's HTML, and the files under static/ that are made rather than read."""

from collections.abc import Callable
from typing import Literal

import jinja2
import msgspec

from tunetab_server import assets
from tunetab_server.guard import SITE_POLICY
from tunetab_server.runtime_wheel import WHEEL_NAME, build_wheel

# The user's own server; one that others can reach, with fixed models; or any host of files.
Hosting = Literal["server", "shared", "static"]


class _Package(msgspec.Struct):
    file_name: str


class _Lock(msgspec.Struct):
    packages: dict[str, _Package]


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(assets.WEB_ROOT / "templates"), autoescape=True
)


def render_page(hosting: Hosting, *, demo_run: str = "") -> str:
    policy = SITE_POLICY if hosting == "static" else None
    page = _templates.get_template("index.html")
    return page.render(hosting=hosting, policy=policy, demo_run=demo_run)


def _package_list() -> bytes:
    """What boot.js unpacks. Unpacking is quicker than micropip, which only other pages need."""
    lock = (assets.WEB_ROOT / "vendor" / "pyodide" / "pyodide-lock.json").read_bytes()
    packages = msgspec.json.decode(lock, type=_Lock).packages
    libraries = [
        f"vendor/pyodide/{x.file_name}" for key, x in packages.items() if key != "micropip"
    ]
    return msgspec.json.encode([*libraries, WHEEL_NAME, "vendor/tunetab-bytecode.zip"])


GENERATED: dict[str, Callable[[], bytes]] = {
    "static/packages.json": _package_list,
    f"static/{WHEEL_NAME}": build_wheel,
}
