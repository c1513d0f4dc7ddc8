"""A gate between an MCP client and a server."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any

from anyio.abc import AnyByteReceiveStream, AnyByteSendStream

from callboard.protocol.codec import INVALID_PARAMS, METHOD_NOT_FOUND, JsonRpcError, not_served
from callboard.testing.peer import Connectable, Peer


class McpHostProxy(Peer):
    """Shows a client only the named tools and resource URIs of `server`, which may ask the client nothing."""

    def __init__(self, server: Connectable, *, tools: Iterable[str] = (), resources: Iterable[str] = ()) -> None:
        super().__init__()
        self.server = server
        self.denied: list[tuple[str, Any]] = []
        """What was stopped, from either side, as (method, params)."""
        self._allowed = {"tools": list(tools), "resources": list(resources)}

    @asynccontextmanager
    async def _serving(self, receive: AnyByteReceiveStream, send: AnyByteSendStream) -> AsyncIterator[None]:
        async with self.server.connect(self._from_server) as self._upstream, super()._serving(receive, send):
            yield

    async def _handle(self, method: str, params: Any) -> Any:
        kind = method.partition("/")[0]
        key = "name" if kind == "tools" else "uri"
        match method:
            case "initialize":
                result = await self._upstream.request(method, params | {"capabilities": {}})
                return result | {"capabilities": {k: {} for k in self._allowed if k in result["capabilities"]}}
            case "notifications/initialized":
                return await self._upstream.notify(method)
            case "ping":
                return await self._upstream.request(method)
            case "tools/list" | "resources/list":
                page = await self._upstream.request(method, params)
                return page | {kind: [item for item in page[kind] if item[key] in self._allowed[kind]]}
            case "tools/call" | "resources/read":
                if params.get(key) in self._allowed[kind]:
                    return await self._upstream.request(method, params)
                self.denied.append((method, params))
                raise JsonRpcError(INVALID_PARAMS, f"'{params.get(key)}' is not among the allowed {kind}.")
        raise not_served(method)

    def _from_server(self, method: str, params: Any) -> Any:
        if method == "ping" or method.startswith("notifications/"):
            return {}
        self.denied.append((method, params))
        raise JsonRpcError(METHOD_NOT_FOUND, f"The host denies '{method}'.")
