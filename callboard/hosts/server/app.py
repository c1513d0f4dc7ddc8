"""The ASGI app: its parts put together, and our exceptions as statuses."""

import os
import secrets
import sys
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from callboard import AgentTeam, CallboardError, ConfigurationError, Refusal, RunBusy, RunConflict, RunNotFound
from callboard.errors import UnreadableRun
from callboard.hosts.server import agui, routes
from callboard.hosts.server.background import Background
from callboard.hosts.server.bodies import Problem
from callboard.hosts.server.callers import Authorize
from callboard.hosts.server.gate import Gate, problem, too_large
from callboard.hosts.server.metrics import Metrics
from callboard.hosts.server.overview import Overview
from callboard.hosts.server.streams import Limits, Streams
from callboard.log import warn_of

PAGE = Path(__file__).with_name("page")
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
PAGE_HEADERS = {
    # With trusted types required and none defined, the browser refuses to turn any text into markup.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


def create_app(
    team: AgentTeam,
    *,
    token: str | None = None,
    authorize: Authorize | None = None,
    work: bool = True,
    hosts: Iterable[str] = (),
    origins: Iterable[str] = (),
    limits: Limits | None = None,
) -> FastAPI:
    """An app to serve by itself, or to mount in another.

    Args:
        token: opens every run. By default CALLBOARD_TOKEN. With neither it nor `authorize`, one is made and printed.
        authorize: a sync or async function from a request that lacks the token to its `Caller`, or None to refuse it.
        work: whether this process is also a worker. Otherwise the runs are left to a pool.
        hosts: the names under which the server is reached, besides loopback and its own address.
        origins: the other sites whose pages may call it, such as "https://app.example.com".
    """
    limits, names, sites = limits or Limits(), _hosts(hosts), _origins(origins)
    parts = routes.Parts(team, Overview(team), Streams(limits), Metrics())
    background = Background(team, work, [parts.overview.take_in, parts.metrics.take_in])
    app = FastAPI(
        title="Callboard",
        version=version("callboard"),
        lifespan=background.lifespan,
        docs_url=None,  # These two pages load their scripts from other hosts.
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.parts = parts
    for router in (routes.router, agui.router):
        needs = [Depends(HTTPBearer(auto_error=False)), Depends(background.start)]
        app.include_router(router, dependencies=needs, responses={"4XX": {"model": Problem}})

    @app.get("/healthz")
    async def check_health() -> dict[str, str]:
        """503 while the journal cannot be reached. It needs no token."""
        await background.start()
        if not background.is_healthy:
            raise HTTPException(503, "The journal cannot be reached.")
        return {"status": "ok"}

    files = {file.name: file for file in PAGE.iterdir() if file.suffix in MEDIA_TYPES}

    @app.get("/", include_in_schema=False)
    @app.get("/page/{name}", include_in_schema=False)
    async def serve_page(name: str = "index.html") -> Response:
        if name not in files:
            raise HTTPException(404)
        return FileResponse(files[name], headers=PAGE_HEADERS, media_type=MEDIA_TYPES[files[name].suffix])

    async def explain(request: Request, error: Exception) -> Response:
        match error:
            case HTTPException():
                detail = too_large(limits.body_bytes) if error.status_code == 413 else error.detail
                return problem(error.status_code, detail, dict(error.headers or {}))
            case RequestValidationError():
                return problem(422, _what_is_wrong(request, error))
            case RunNotFound():
                return problem(404, "There is no such run.")  # Its own message names the runs of other callers.
            case RunConflict() | RunBusy():
                return problem(409, str(error))
            case ConfigurationError() | Refusal():
                return problem(422, str(error))
            case UnreadableRun():
                return problem(500, str(error))
        warn_of("request failed", error, team.redact)
        return problem(
            503, "The journal cannot be used just now. The server's log has the cause.", {"Retry-After": "2"}
        )

    for kind in (HTTPException, RequestValidationError, CallboardError):
        app.add_exception_handler(kind, explain)
    app.add_middleware(RequestBodyLimitMiddleware, limits.body_bytes)  # For a body that states no length.
    app.add_middleware(Gate, _token(token, authorize), authorize, names, sites, limits.body_bytes)
    if sites:
        app.add_middleware(
            CORSMiddleware, sites, allow_methods=["GET", "POST"], allow_headers=["*"], allow_credentials=True
        )
    return app


def _token(given: str | None, authorize: Authorize | None) -> str | None:
    token = (os.environ.get("CALLBOARD_TOKEN", "").strip() or None) if given is None else given
    if token is None and authorize is None:
        token = secrets.token_urlsafe(24)
        print(f"No CALLBOARD_TOKEN is set, so the token until this server stops is: {token}", file=sys.stderr)
    if token is not None and not (token and all("!" <= each <= "~" for each in token)):
        raise ConfigurationError("A token is one or more ASCII letters, digits or signs, with no spaces.")
    return token


def _hosts(given: Iterable[str]) -> list[str]:
    hosts = [given] if isinstance(given, str) else list(given)
    for host in hosts:
        if not host or set(host) & set("/* ") or host.count(":") == 1:
            raise ConfigurationError(f"A host is one name with no scheme or port, like desk.example.com; got {host!r}.")
    return [host.lower().strip("[]") for host in hosts]


def _origins(given: Iterable[str]) -> list[str]:
    origins = [each.lower().removesuffix("/") for each in ([given] if isinstance(given, str) else given)]
    for origin in origins:
        parts = urlsplit(origin)
        if not parts.netloc or "*" in origin or origin != f"{parts.scheme}://{parts.netloc}":
            raise ConfigurationError(f"An origin is one site, like https://app.example.com; got {origin!r}.")
    return origins


def _what_is_wrong(request: Request, error: RequestValidationError) -> str:
    """Without the input itself, which may be large or not fit for JSON."""
    if isinstance(error.body, bytes) and "json" not in request.headers.get("content-type", ""):
        return "Send the body as JSON, with 'Content-Type: application/json'."
    faults = [f"{'.'.join(map(str, each['loc']))[:200]}: {each['msg'][:300]}" for each in error.errors()[:8]]
    return "; ".join(faults).replace("Value error, ", "") + "."
