"""What a request must pass before its body is read: the host, the origin, the caller and the size.

It is middleware and no dependency of the routes, so that a new route is closed unless it is named here.
"""

import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from fastapi import Request, Response
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from callboard.hosts.server import callers
from callboard.hosts.server.callers import Authorize

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def problem(status: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    """As ASCII, since the text may quote input that UTF-8 cannot hold."""
    return Response(json.dumps({"detail": detail}), status, headers, "application/json")


def too_large(limit: int) -> str:
    return f"A request's body holds {limit:,} bytes at most, attachments included."


@dataclass(frozen=True)
class Gate:
    app: ASGIApp
    token: str | None
    authorize: Authorize | None
    hosts: Collection[str]
    origins: Collection[str]
    largest_body: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope = {**scope, "path": _with_escaped_slashes(scope)}
            try:
                await self._check(Request(scope))
            except HTTPException as refusal:
                response = problem(refusal.status_code, refusal.detail, dict(refusal.headers or {}))
                await response(scope, receive, send)
                return
        await self.app(scope, receive, send)

    async def _check(self, request: Request) -> None:
        path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
        if path == "/healthz":
            return
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        # Another site can point a name of its own at this server, but it cannot be the address that was connected to.
        address = (request.scope.get("server") or LOOPBACK)[0]
        if _name_in(host) not in (*LOOPBACK, address, *self.hosts):
            raise HTTPException(400, f"This server does not answer to the host {host!r:.200}. See --allow-host.")
        if origin is not None and origin not in (f"http://{host}", f"https://{host}", *self.origins):
            raise HTTPException(403, f"Pages from {origin!r:.200} may not call this server. See --allow-origin.")
        if path == "/" or path.startswith("/page/"):
            return  # The page's own files hold no data.
        if (caller := await callers.identify(request, self.token, self.authorize)) is None:
            advice = "The token is missing or wrong. Send it as 'Authorization: Bearer TOKEN'."
            raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
        request.scope[callers.SCOPE_KEY] = caller
        if (size := request.headers.get("content-length", "")).isdecimal() and int(size) > self.largest_body:
            raise HTTPException(413, too_large(self.largest_body))


def _name_in(host: str) -> str | None:
    with suppress(ValueError):
        return urlsplit(f"//{host}").hostname
    return None


def _with_escaped_slashes(scope: Scope) -> str:
    """A run's id may hold a slash, which must not divide the path. `bodies.Segment` takes the escapes off again."""
    raw = (scope.get("raw_path") or b"").decode("latin-1")
    parts = [unquote(part) for part in raw.split("/")] if unquote(raw) == scope["path"] else scope["path"].split("/")
    return "/".join(part.replace("%", "%25").replace("/", "%2F") for part in parts)
