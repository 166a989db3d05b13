"""web/storage.js on a real IndexedDB that fails in the ways that its specification allows."""

from contextlib import contextmanager

from tunetab.errors import TunetabError

_DROPS_THE_CONNECTION = "function (...args) { this.close(); return real.apply(this, args); }"
_REFUSES_AT_ONCE = "() => { throw new DOMException('too large', 'DataCloneError'); }"
# As when the quota runs out: the transaction is given the cause, and its requests AbortError.
_ABORTS_AS_FULL = """function (...args) {
  const request = real.apply(this, args);
  const value = new DOMException("full", "QuotaExceededError");
  Object.defineProperty(this.transaction, "error", { value });
  this.transaction.abort();
  return request;
}"""


@contextmanager
def _failing_once(method, fault):
    from pyodide.code import run_js

    restore = run_js(f"""(() => {{
      const real = {method}, restore = () => {{ {method} = real; }};
      {method} = function (...args) {{ restore(); return ({fault}).apply(this, args); }};
      return restore;
    }})()""")
    try:
        yield
    finally:
        restore()


async def _outcome(work):
    try:
        await work
    except TunetabError as error:
        return str(error)
    return "done"


async def storage_under_faults(device):
    from tab_storage import openStorage

    from tunetab.tab.browser import BrowserHost

    host, seen = BrowserHost("", None, openStorage, None), {}
    old = await host.open_database("faults", 1, ["first"])
    with _failing_once("IDBDatabase.prototype.transaction", _DROPS_THE_CONNECTION):
        seen["dropped"] = await _outcome(old.write([("first", "kept", b"value")]))
    changes = [("first", "kept", None), ("first", "lost", b"value")]
    for name, fault in {"refused": _REFUSES_AT_ONCE, "full": _ABORTS_AS_FULL}.items():
        with _failing_once("IDBObjectStore.prototype.put", fault):
            seen[name] = await _outcome(old.write(changes))

    new = await host.open_database("faults", 2, ["first", "second"])
    seen["outdated"] = await _outcome(old.write(changes))
    return seen | {"keys": [await new.keys(store) for store in ("first", "second")]}
