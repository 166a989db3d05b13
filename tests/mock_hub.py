"""The few Hub endpoints that imports and uploads use, on loopback, with faults to switch on."""

import base64
import hashlib
import json
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

from file_host import BackgroundServer

COMMIT = "0123456789abcdef0123456789abcdef01234567"
TOKEN = "a-token-of-the-mock"


class MockHub(BackgroundServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}  # id: folder
        self.gated = False
        self.honours_ranges = True
        self.refusal = None  # (status, reason) for every request
        self.intercepted = []  # (method, end of the path): each gets a sign-in page, once
        self.weights_filter = lambda body: body  # what is sent of a response's weight bytes
        self.downloads = []  # (file name, first byte)
        self.uploads = {}  # id: {"private": bool, "files": {name: bytes}}
        self.large_files = {}  # SHA-256: bytes
        self.refuses_commits = False


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _answer(self, status, body=b"", headers=(), *, send=lambda body: body):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            with suppress(ConnectionError):
                self.wfile.write(send(body))

    def _json(self, content):
        self._answer(200, json.dumps(content).encode())

    def _body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    @property
    def _signed_in(self):
        return self.headers.get("Authorization") == f"Bearer {TOKEN}"

    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        repo, _, name = path.removeprefix("/api/models").strip("/").partition(f"/resolve/{COMMIT}/")
        if hub.refusal:
            return self._answer(hub.refusal[0], headers={"X-Error-Message": hub.refusal[1]})
        if (request := (self.command, path.rpartition("/")[2])) in hub.intercepted:
            hub.intercepted.remove(request)
            return self._answer(200, b"<html>Sign in</html>", {"Content-Type": "text/html"})
        if path == "/api/whoami-v2":
            return self._json({"name": "someone"}) if self._signed_in else self._answer(401)
        if repo in hub.uploads:
            return self._json({"id": repo, "private": hub.uploads[repo]["private"]})
        if repo not in hub.repos:
            return self._answer(401, headers={"X-Error-Code": "RepoNotFound"})
        if not name:
            siblings = [{"rfilename": file.name} for file in hub.repos[repo].iterdir()]
            return self._json({"id": repo, "sha": COMMIT, "siblings": siblings})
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

    def do_PUT(self):
        self.server.large_files[self.path.rpartition("/")[2]] = self._body()
        self._answer(200)

    def do_POST(self):
        hub, body = self.server, self._body()
        if not self._signed_in:
            return self._answer(401)
        if self.path.endswith("/commit/main"):
            return self._commit(
                self.path.removeprefix("/api/models/").partition("/commit/")[0], body
            )
        asked = json.loads(body)
        if self.path == "/api/repos/create":
            repo = f"{asked['organization']}/{asked['name']}"
            hub.uploads.setdefault(repo, {"private": asked["visibility"] == "private", "files": {}})
            return self._json({"url": f"{hub.url}/{repo}"})
        for file in asked.get("files", ()):
            large = file["path"].endswith((".safetensors", ".gguf"))
            file |= {"uploadMode": "lfs" if large else "regular", "shouldIgnore": False}
        for large in asked.get("objects", ()):
            large["actions"] = {"upload": {"href": f"{hub.url}/large/{large['oid']}"}}
        return self._json(asked)

    def _commit(self, repo, body):
        hub = self.server
        if hub.refuses_commits:
            return self._answer(403)
        for _, entry in (json.loads(line).values() for line in body.splitlines()):
            if "path" in entry:
                data = hub.large_files.get(entry.get("oid")) or base64.b64decode(entry["content"])
                hub.uploads[repo]["files"][entry["path"]] = data
        return self._json({"commitUrl": f"{hub.url}/{repo}/commit/{COMMIT}", "commitOid": COMMIT})
