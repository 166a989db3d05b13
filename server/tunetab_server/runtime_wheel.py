"""The package `tunetab` as a pure wheel, for the page's own Pyodide and for anyone else's."""

import base64
import hashlib
import importlib.metadata
import re
from pathlib import Path

import tunetab
from tunetab.gpu import shaders
from tunetab_server import assets

# The other dependencies serve the server or the native device, and have no build for Pyodide.
LIBRARIES = ("jinja2", "msgspec", "numpy", "pyyaml", "xlsxwriter")

_INSTALLED = importlib.metadata.distribution("tunetab")
_STEM = f"tunetab_runtime-{_INSTALLED.version}"
WHEEL_NAME = f"{_STEM}-py3-none-any.whl"


def build_wheel() -> bytes:
    """From the installed package as it is at this moment."""
    files = assets.files_under(Path(tunetab.__file__).parent, name="tunetab")
    files |= assets.files_under(shaders.WGSL_ROOT, name="tunetab/wgsl")
    files["tunetab/gpu/replay.js"] = (assets.WEB_ROOT / "replay.js").read_bytes()
    del files["tunetab/gpu/native.py"]

    info = f"{_STEM}.dist-info"
    files[f"{info}/METADATA"] = _metadata().encode()
    files[f"{info}/WHEEL"] = (
        b"Wheel-Version: 1.0\nGenerator: tunetab\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    )
    files[f"{info}/licenses/LICENSE"] = (_INSTALLED.read_text("licenses/LICENSE") or "").encode()
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*sorted(record), f"{info}/RECORD,,\n"]).encode()
    return assets.zip_files(files)


def _metadata() -> str:
    installed = _INSTALLED.metadata
    fields = [
        ("Metadata-Version", "2.4"),
        ("Name", "tunetab-runtime"),
        *((x, installed[x]) for x in ("Version", "License-Expression", "Requires-Python")),
        ("Summary", "Fine-tune and run language models on WebGPU, from Pyodide"),
        ("License-File", "LICENSE"),
        *(
            ("Requires-Dist", requirement)
            for requirement in _INSTALLED.requires or ()
            if re.split(r"[^\w.-]", requirement)[0].lower() in LIBRARIES
        ),
    ]
    return "".join(f"{name}: {value}\n" for name, value in fields)


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
