"""A team over HTTP: routes, event streams, AG-UI, metrics and a page for the people who approve."""

from callboard.errors import MissingExtra

try:
    from callboard.hosts.server.app import create_app
    from callboard.hosts.server.callers import Caller
    from callboard.hosts.server.streams import Limits
except ModuleNotFoundError as error:
    raise MissingExtra("The server", "server") from error

__all__ = ["Caller", "Limits", "create_app"]
