"""Work in a tab whose first 2 GiB of memory are taken. Nothing touches them, so they cost none."""


def take_the_first_2_gib():
    import pyodide_js

    module = pyodide_js._module
    for size in (1 << 26, 1 << 20, 1 << 14, 1 << 8, 8):
        while (address := module._malloc(size)) < 1 << 31:
            pass
        module._free(address)


async def copies(device):
    """Each way in which Pyodide copies to JavaScript or from it, as (given, copied)."""
    import js
    from pyodide.ffi import to_js

    take_the_first_2_gib()
    data, text = bytes(range(256)) * 4096, "abc" * 100_000
    assert min(id(data), id(text)) > 1 << 31
    assigned = js.Uint8Array.new(len(data))
    assigned.assign(data)
    return [
        (data, bytes(to_js(data).to_py())),
        (data, assigned.to_bytes()),
        (text, js.String(text)),
    ]


async def check_as_in_another_page(device):
    from tunetab.gpu import browser

    browser._COPIES_ABOVE_2_GIB = False
    await device.check()
