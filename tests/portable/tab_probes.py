"""Functions for the tests of the remote tab itself."""

import asyncio
import sys

from tunetab.errors import OutOfMemoryError


async def reverse(device, payload):
    print("out é", end="")
    print("err", file=sys.stderr)
    return payload[::-1]


async def divide_by_zero(device, payload):
    return bytes(1 // 0)


async def refuse(device, payload):
    raise OutOfMemoryError("Too large.")


async def never_return(device, payload):
    await asyncio.Event().wait()


async def run_into_a_fatal_error(device, payload):
    import ctypes

    ctypes.CDLL(None).abort()


async def describe_limits(device, payload):
    return str(device.adapter.limits.max_storage_buffer_binding_size).encode()


async def use_libraries(device):
    import jinja2
    import yaml

    return jinja2.Template("{{ a | e }}").render(yaml.safe_load("a: <é>"))


async def try_to_leave(device, url):
    """What the content security policy stops."""
    import js
    from pyodide.ffi import JsException

    stopped = []
    try:
        await js.fetch(url, mode="no-cors")
    except JsException:
        stopped.append("fetch")
    try:
        js.eval("1")
    except JsException:
        stopped.append("eval")
    return stopped


async def read_model(device, source):
    return (
        source.manifest.fingerprint,
        await source.read_file("tokenizer.json"),
        await source.read_shard(1),
    )
