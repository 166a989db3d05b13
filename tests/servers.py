"""Tunetab's server as a process of its own, for tests and benchmarks."""

import os
import subprocess
import sys
from contextlib import contextmanager

TUNETAB = (sys.executable, "-m", "tunetab_server")


@contextmanager
def served(*options, program=TUNETAB, port="0", **variables):
    """Gives the page's address. `variables` are added to the server's environment."""
    command = [*program, "--port", port, "--no-open", *options]
    with subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE) as server:
        try:
            yield server.stdout.readline().decode().split()[-1]
        finally:
            server.terminate()
