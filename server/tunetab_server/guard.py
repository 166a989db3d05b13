"""Keeps other web pages away from the server, and the page away from other hosts."""

import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# A worker obeys the policy that came with its own script, so every response carries it.
CONTENT_SECURITY_POLICY = (
    "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; object-src 'none'; "
    "frame-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
DEFAULT_HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": CONTENT_SECURITY_POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

# Any port, so that an SSH tunnel works.
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)


def _refusal(headers: Headers) -> str | None:
    host = headers.get("host", "")
    # Another site can point its own name at this machine, and is then its own origin.
    if not _LOOPBACK_HOST.fullmatch(host):
        return "Tunetab answers only at 127.0.0.1 and localhost."
    from_elsewhere = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    follows_link = headers.get("sec-fetch-dest") == "document"
    own_origin = f"http://{host}"
    if headers.get("origin", own_origin) != own_origin or (from_elsewhere and not follows_link):
        return "Tunetab answers only its own page."
    return None


class SameOriginGuard:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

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

        refusal = _refusal(Headers(scope=scope))
        app = PlainTextResponse(refusal, status_code=403) if refusal else self._app
        await app(scope, receive, send_with_headers)
