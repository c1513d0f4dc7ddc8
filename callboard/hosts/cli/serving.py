"""The command that serves a team over HTTP."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from callboard.errors import ConfigurationError, MissingExtra
from callboard.hosts.cli import options
from callboard.hosts.cli.launch import MODEL, Launch, takes

if TYPE_CHECKING:
    from callboard import AgentTeam


@takes(*MODEL)
def serve(
    team: Annotated[str, typer.Argument(metavar="app:team", help="A team in a module here or on the Python path.")],
    launch: Launch,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any that is free.")] = 8000,
    work: Annotated[bool, typer.Option(help="Work on the runs here, or leave them to `callboard worker`.")] = True,
    authorize: Annotated[
        str | None, typer.Option(metavar="app:function", help="Names and confines callers who lack the token.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A name under which the server is reached. Repeatable.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="Another site whose pages may call it. Repeatable.")
    ] = None,
    journal: options.Journal = None,
    log: options.Log = None,
) -> None:
    """Serve a team over HTTP, with a page for those who approve. The token is CALLBOARD_TOKEN, or is printed."""
    import asyncio
    from dataclasses import replace

    from callboard.hosts.cli import logs, teams

    made = logs.logged(teams.make(replace(launch, spec=team), journal))
    settings = {"work": work, "hosts": allow_host or (), "origins": allow_origin or ()}
    asyncio.run(listen(made, host, port, authorize=authorize and _function(authorize), **settings))


async def listen(team: "AgentTeam", host: str, port: int, **settings: Any) -> None:
    """Serve until Ctrl-C or SIGTERM. Tasks in progress then get a while to finish."""
    import os
    import secrets
    import socket

    from callboard.hosts.cli.signals import interruptible
    from callboard.hosts.cli.terminal import say

    try:
        import uvicorn

        from callboard.hosts.server.app import create_app
    except ModuleNotFoundError as error:
        raise MissingExtra("The server", "server") from error

    # Taken out of the environment, so that no program which a tool starts inherits the means to approve.
    given = os.environ.pop("CALLBOARD_TOKEN", "").strip()
    made = None if given or settings.get("authorize") else secrets.token_urlsafe(24)
    app = create_app(team, token=given or made, **settings)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise ConfigurationError(f"Cannot listen on {host}, port {port}: {error.strerror}. See --port.") from None
    name = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    url = f"http://{name}:{listener.getsockname()[1]}/"
    config = uvicorn.Config(app, lifespan="off", log_config=None, access_log=False, timeout_graceful_shutdown=5)
    with listener, interruptible():
        async with app.router.lifespan_context(app):
            say(f"Serving {team.name} at {url}{f'#token={made}' if made else ''}", "bold")
            if made:
                say(f"No CALLBOARD_TOKEN is set, so the token until this server stops is: {made}")
            await uvicorn.Server(config).serve([listener])


def _function(spec: str) -> Any:
    import pkgutil

    from callboard.errors import describe

    try:
        found = pkgutil.resolve_name(spec)
    except Exception as error:
        raise ConfigurationError(f"Loading '{spec}' failed: {describe(error)}") from None
    if not callable(found):
        raise ConfigurationError(f"'{spec}' is not a function. Write it as module:name.")
    return found
