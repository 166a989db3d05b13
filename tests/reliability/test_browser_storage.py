"""web/storage.js on a real IndexedDB that fails in the ways that its specification allows."""

from file_host import PoorHost
from tunetab_server.assets import WEB_ROOT

STORY = """async () => {
  const { openStorage } = await import("./storage.js");
  const outcome = (work) => work.then(() => "done", (error) => error.name);
  function failOnce(type, method, fault) {
    const real = type.prototype[method];
    type.prototype[method] = function (...given) {
      type.prototype[method] = real;
      return fault(this, () => real.apply(this, given));
    };
  }
  const old = await openStorage("faults", 1, ["first"]), value = new ArrayBuffer(1), seen = {};
  const write = (...changes) => outcome(old.write(changes, "strict"));
  const swap = () => write(["first", "kept", null], ["first", "lost", value]);

  failOnce(IDBDatabase, "transaction", (database, real) => (database.close(), real()));
  seen.dropped = await write(["first", "kept", value]);

  failOnce(IDBObjectStore, "put", () => { throw new DOMException("", "DataCloneError"); });
  seen.refused = await swap();

  // When the quota runs out, the transaction is given the cause, and its requests AbortError.
  failOnce(IDBObjectStore, "put", ({ transaction }, real) => {
    const request = real(), value = new DOMException("", "QuotaExceededError");
    Object.defineProperty(transaction, "error", { value }).abort();
    return request;
  });
  seen.full = await swap();

  const newer = await openStorage("faults", 2, ["first", "second"]);
  seen.outdated = await swap();
  return { ...seen, keys: [await newer.keys("first"), await newer.keys("second")] };
}"""


def test_indexed_db_outlasts_a_dropped_connection_failed_writes_and_an_upgrade(page):
    with PoorHost(WEB_ROOT) as host:
        page.goto(host.url)
        assert page.evaluate(STORY) == {
            "dropped": "done",
            "refused": "DataCloneError",
            "full": "QuotaExceededError",
            "outdated": "VersionError",
            "keys": [["kept"], []],
        }
