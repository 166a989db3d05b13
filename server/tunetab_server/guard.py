"""Keeps other web pages away from the server, and the page away from other hosts."""

import ipaddress
import re
from collections.abc import Collection

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_POLICY = (
    "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; object-src 'none'; "
    "frame-src 'none'; base-uri 'none'; form-action 'none'"
)
# For a <meta> tag, which cannot forbid framing, and which binds only a worker started from a blob.
SITE_POLICY = f"{_POLICY}; worker-src 'self' blob:"
DEFAULT_HEADERS = {
    "Cache-Control": "no-cache",
    # A worker obeys the policy that came with its own script, so every response carries it.
    "Content-Security-Policy": f"{_POLICY}; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

# Any port, so that an SSH tunnel works.
_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9._-]+))(?::[0-9]+)?")


class SameOriginGuard:
    """Answers at loopback, at `names`, and with `any_address` at every IP address.

    A name must be known, because another site can point its own at this machine and is then its
    own origin. An address cannot be pointed anywhere.
    """

    def __init__(
        self, app: ASGIApp, *, any_address: bool = False, names: Collection[str] = ()
    ) -> None:
        self._app = app
        self._any_address = any_address
        self._names = {"localhost", *(name.lower() for name in names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in DEFAULT_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = self._refusal(Headers(scope=scope))
        app = PlainTextResponse(refusal, status_code=403) if refusal else self._app
        await app(scope, receive, send_with_headers)

    def _refusal(self, headers: Headers) -> str | None:
        host = headers.get("host", "").lower()
        if not self._knows(host):
            return "Tunetab does not answer at this name. `tunetab serve --name` allows one."
        from_elsewhere = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        follows_link = headers.get("sec-fetch-dest") == "document"
        own_origins = (None, f"http://{host}", f"https://{host}")
        if headers.get("origin") not in own_origins or (from_elsewhere and not follows_link):
            return "Tunetab answers only its own page."
        return None

    def _knows(self, host: str) -> bool:
        if not (match := _HOST.fullmatch(host)):
            return False
        try:
            return ipaddress.ip_address(match["v6"] or match["name"]).is_loopback or (
                self._any_address
            )
        except ValueError:
            return match["name"] in self._names
