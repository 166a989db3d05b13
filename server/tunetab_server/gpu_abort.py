"""Last words for a process that wgpu aborts, as it does if the GPU is lost in a submission."""

import ctypes
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tunetab_server.progress import tell


@contextmanager
def explaining_gpu_abort(advice: str = "") -> Iterator[None]:
    """Ends such a process as a refusal would, but at once: wgpu cannot be returned to."""
    if sys.platform == "win32":  # where Rust aborts without a signal
        yield
        return

    # A handler of the `signal` module would run only after abort() had returned, which is never.
    def explain(_: int) -> None:
        caller = sys._getframe().f_back
        if caller and caller.f_globals.get("__name__", "").startswith("wgpu."):
            tell(f"tunetab: The GPU was lost, or wgpu failed as it says above. {advice}".rstrip())
            os._exit(1)

    handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(explain)
    install = ctypes.CDLL(None).signal
    install.argtypes, install.restype = (ctypes.c_int, ctypes.c_void_p), ctypes.c_void_p
    earlier = install(signal.SIGABRT, handler)
    try:
        yield
    finally:
        install(signal.SIGABRT, earlier)
