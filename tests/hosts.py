"""Runs one async function on the native device or in Chromium: `host.run(function, *args)`."""

import asyncio
import io
import pickle
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

from portable.memory_source import MemorySource
from tunetab_server.blobs import StoredModel

PORTABLE = Path(__file__).parent / "portable"


class NativeHost:
    name = "native"

    def __init__(self):
        from tunetab.gpu.native import open_native_device

        # On its own thread, because Playwright keeps an event loop running on the main one.
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.device = self._complete(open_native_device())

    def _complete(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def run(self, function, *args, **kwargs):
        return self._complete(function(self.device, *args, **kwargs))

    def close(self):
        self.device.close()
        self._loop.call_soon_threadsafe(self._loop.stop)


class _CallPickler(pickle.Pickler):
    def reducer_override(self, value):
        if not isinstance(value, StoredModel):
            return NotImplemented
        copy = MemorySource.copy_of(value)
        return MemorySource, (copy.manifest, copy.files, copy.shards)


class ChromiumHost:
    """Arguments, results and exceptions travel as pickles; a stored model as a `MemorySource`."""

    name = "chromium"

    def __init__(self, config, store):
        self._config = config
        self._store = store
        self._resources = ExitStack()
        self._start()

    def _start(self):
        from tunetab_server.remote_tab import RemoteTab

        self.close()
        profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        command = self._config.command(self._resources.enter_context(profile))
        self._tab = self._resources.enter_context(RemoteTab(command, self._store, [PORTABLE]))

    def run(self, function, *args, **kwargs):
        if not self._tab.usable:  # one crash fails one test
            self._start()
        payload = io.BytesIO()
        _CallPickler(payload).dump((function, args, kwargs))
        timeout = self._config.CALL_TIMEOUT_SECONDS
        reply = self._tab.call("portable.calls:run_pickled", payload.getvalue(), timeout=timeout)
        value, error = pickle.loads(reply)
        if error is not None:
            raise error
        return value

    def close(self):
        self._resources.close()
