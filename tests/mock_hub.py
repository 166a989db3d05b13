"""The few Hub endpoints that an import uses, on loopback, with faults that a test can switch on."""

import hashlib
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "0123456789abcdef0123456789abcdef01234567"


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}  # id: folder
        self.gated = False
        self.honours_ranges = True
        self.weights_filter = lambda body: body  # what is sent of a response's weight bytes
        self.downloads = []  # (file name, first byte)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _answer(self, status, body=b"", headers=(), *, send=lambda body: body):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            with suppress(ConnectionError):
                self.wfile.write(send(body))

    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        repo, _, name = path.removeprefix("/api/models").strip("/").partition(f"/resolve/{COMMIT}/")
        if repo not in hub.repos:
            return self._answer(401, headers={"X-Error-Code": "RepoNotFound"})
        if not name:
            siblings = [{"rfilename": file.name} for file in hub.repos[repo].iterdir()]
            listing = {"id": repo, "sha": COMMIT, "siblings": siblings}
            return self._answer(200, json.dumps(listing).encode())
        if hub.gated:
            return self._answer(401, headers={"X-Error-Code": "GatedRepo"})

        data = (hub.repos[repo] / name).read_bytes()
        is_weights = name.endswith(".safetensors")
        tag = (hashlib.sha256 if is_weights else hashlib.sha1)(data).hexdigest()
        headers = {"ETag": f'"{tag}"', "X-Repo-Commit": COMMIT}
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        if self.command == "GET":
            hub.downloads.append((name, start))
        status, body = (206, data[start:]) if start and hub.honours_ranges else (200, data)
        return self._answer(status, body, headers, send=hub.weights_filter if is_weights else bytes)

    def do_HEAD(self):
        self.do_GET()
