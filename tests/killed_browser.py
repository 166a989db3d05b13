"""A Chromium with a profile on the disk, killed without warning in the middle of storing."""

import os
import signal
import time
from contextlib import suppress

from browsers import CONFIG
from page_user import User

# Counts calls. After the `fatal` one the worker says so and, if it is to `hold`, does nothing more.
_WATCH = """([method, fatal, hold]) => {
  const [type, name] = method.split("."), { prototype } = self[type];
  const real = prototype[name].real ?? prototype[name];
  self.calls = new Set();
  prototype[name] = function (...given) {
    const result = real.apply(this, given);
    // How often one record is put again depends on what the tab has in memory.
    calls.add(name === "put" ? this.name + given[1] : calls.size);
    if (calls.size === fatal) {
      console.log("now");
      while (hold);
    }
    return result;
  };
  prototype[name].real = real;
}"""
_STORED = """async () => {
  const { openDB } = await import("./static/vendor/idb/index.js"), hashes = {};
  for (const { name } of await indexedDB.databases()) {
    const database = await openDB(name);
    for (const store of database.objectStoreNames) {
      for (const key of await database.getAllKeys(store)) {
        const hash = await crypto.subtle.digest("SHA-256", await database.get(store, key));
        hashes[`${store}/${key}`] = new Uint8Array(hash).toHex();
      }
    }
    database.close();
  }
  return hashes;
}"""
_SCRATCH = """async () => {
  const root = await navigator.storage.getDirectory();
  const folder = await root.getDirectoryHandle("tunetab-downloads", { create: true });
  const sized = async (entry) => [entry.name, (await entry.getFile()).size];
  return Object.fromEntries(await Array.fromAsync(folder.values(), sized));
}"""


class KilledBrowser:
    def __init__(self, chromium, profile, url):
        self._chromium, self._profile, self._url = chromium, profile, url
        self._launch()
        self._open()

    def _launch(self):
        options = CONFIG.launch_options()
        self._context = self._chromium.launch_persistent_context(self._profile, **options)
        self._context.set_default_timeout(1000 * CONFIG.PAGE_TIMEOUT_SECONDS)

    def _open(self):
        self.user = User(self._context.new_page()).open(f"{self._url}#/export")

    def close(self):
        self._context.close()

    def stored(self):
        """The SHA-256 of everything in IndexedDB, by STORE/KEY."""
        return self.user.page.evaluate(_STORED)

    def scratch_files(self):
        """Their sizes by name."""
        return self.user.page.evaluate(_SCRATCH)

    def scratch_use(self):
        """The bytes of the quota that Chromium says they take."""
        estimate = self.user.page.evaluate("navigator.storage.estimate()")
        return estimate["usageDetails"].get("fileSystem", 0)

    def watch(self, method):
        """Returns a function that says how often the worker has called `method` since."""
        (worker,) = self.user.page.workers
        worker.evaluate(_WATCH, [method, 0, False])
        return lambda: worker.evaluate("calls.size")

    def kill(self, victim, start, method, call, delay=None):
        """Kills the "tab" or the "browser" at that call, or `delay` seconds later, and reopens."""
        page, devtools = self.user.page, self._context.browser.new_browser_cdp_session()
        page.workers[0].evaluate(_WATCH, [method, call, delay is None])
        processes = devtools.send("SystemInfo.getProcessInfo")["processInfo"]
        with page.expect_console_message(lambda message: message.text == "now"):
            start()
        time.sleep(delay or 0)
        with page.expect_event("crash" if victim == "tab" else "close"):
            for process in processes:
                if victim == "browser" or process["type"] == "renderer":
                    with suppress(ProcessLookupError):
                        os.kill(process["id"], signal.SIGKILL)
        self.user.check_guards()
        if victim == "tab":
            page.close()
        else:
            self._launch()
        self._open()
