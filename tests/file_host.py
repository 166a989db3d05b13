"""Hosts of static files on loopback."""

import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def python_http_server(folder):
    """The real `python -m http.server`. Gives its URL."""
    command = [sys.executable, "-u", "-m", "http.server", "0", "--bind", "127.0.0.1"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, "--directory", folder], text=True, **pipes) as process:
        try:
            yield re.search(r"\((http:.*)\)", process.stdout.readline())[1]
        finally:
            process.terminate()


class BackgroundServer(ThreadingHTTPServer):
    """Serves on a thread of its own for the length of a `with`."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class PoorHost(BackgroundServer):
    """Knows few media types, has browsers cache everything for a day, and fails as it is told."""

    def __init__(self, folder, port=0):
        super().__init__(("127.0.0.1", port), partial(_Handler, directory=folder))
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.faults = {}  # by path: how the next requests end, "cut", "portal" or "error"
        self.requests = []


class _Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def guess_type(self, path):
        known = str(path).endswith((".html", ".js", ".css", ".svg"))
        return super().guess_type(path) if known else "application/octet-stream"

    def end_headers(self):
        self.send_header("Cache-Control", "max-age=86400")
        super().end_headers()

    def do_GET(self):
        self.server.requests.append(self.path)
        del self.headers["If-Modified-Since"]  # its clock is too coarse for a test
        faults = self.server.faults.get(self.path)
        match faults.pop(0) if faults else None:
            case "cut":
                with self.send_head() as file:
                    whole = file.read()
                self.wfile.write(whole[: len(whole) // 2])
            case "portal":
                self.send_response(200)
                self.send_header("Content-Type", "text/html")
                self.end_headers()
                self.wfile.write(b"<html>Sign in to the network</html>")
            case "error":
                self.send_error(503)
            case None:
                super().do_GET()
