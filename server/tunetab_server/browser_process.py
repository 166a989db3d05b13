"""A browser that we start, and stop again with all its processes."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress

from tunetab.errors import TunetabError

EXIT_SECONDS = 5
OUTPUT_TAIL_BYTES = 1500

# Kills a process group once its input closes, which also happens when this process is killed.
_REAPER = "import os, sys; sys.stdin.read(); os.killpg(int(sys.argv[1]), 9)"


class BrowserProcess:
    def __init__(self, command: Sequence[str], url: str) -> None:
        if not command:
            raise TunetabError("The browser command is empty.")
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (closed in close)
        try:
            self._process = subprocess.Popen(
                [*command, url],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            self._output.close()
            raise TunetabError(
                f"The browser {command[0]!r} could not be started: {error.strerror}."
            ) from error
        self._reaper = None
        if sys.platform != "win32":
            self._reaper = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _REAPER, str(self._process.pid)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def failure(self) -> str | None:
        """Status 0 is none: a launcher may hand the URL to a running browser and exit."""
        status = self._process.poll()
        return f"The browser exited with status {status}." if status else None

    def last_output(self) -> str:
        size = os.fstat(self._output.fileno()).st_size
        self._output.seek(max(0, size - OUTPUT_TAIL_BYTES))
        return self._output.read().decode(errors="replace").strip()

    def close(self) -> None:
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_SECONDS)
        if self._reaper is not None:
            self._reaper.communicate()
        self._process.kill()
        self._process.wait()
        self._output.close()
