"""An MCP server that answers from a script."""

import base64
import inspect
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from anyio.abc import AnyByteReceiveStream, AnyByteSendStream

from callboard.errors import describe
from callboard.protocol.codec import INVALID_PARAMS, INVALID_REQUEST, NOT_FOUND, JsonRpcError, not_served
from callboard.testing.peer import Peer

VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")


class ScriptedMcpServer(Peer):
    """Serves only after `initialize` and `notifications/initialized`, as the specification asks.

    Args:
        tools: by name, an answer or a function of the call's arguments, sync or async. An answer is text,
            a whole result (a dict with `content`), or other JSON. An exception becomes an error result.
        resources: text or bytes by URI.
        listings: by tool name, fields of its listing, such as `inputSchema` and `annotations`.
        page_size: how many items a page of a list holds.
    """

    def __init__(
        self,
        tools: Mapping[str, Any] | None = None,
        resources: Mapping[str, str | bytes] | None = None,
        *,
        listings: Mapping[str, Mapping[str, Any]] | None = None,
        page_size: int = 100,
    ) -> None:
        super().__init__()
        self.tools = dict(tools or {})
        self.resources = dict(resources or {})
        self.listings = dict(listings or {})
        self.page_size = page_size
        self._greeted = self._ready = False

    @asynccontextmanager
    async def _serving(self, receive: AnyByteReceiveStream, send: AnyByteSendStream) -> AsyncIterator[None]:
        self._greeted = self._ready = False
        async with super()._serving(receive, send):
            yield

    async def _handle(self, method: str, params: Any) -> Any:
        match method:
            case "ping":
                return {}
            case "initialize":
                self._greeted, wanted = True, params.get("protocolVersion")
                return {
                    "protocolVersion": wanted if wanted in VERSIONS else VERSIONS[-1],
                    "capabilities": {"tools": {}} | ({"resources": {}} if self.resources else {}),
                    "serverInfo": {"name": "scripted", "version": "1"},
                }
            case "notifications/initialized":
                self._ready = self._greeted
                return None
            case _ if not self._ready:
                raise JsonRpcError(INVALID_REQUEST, f"'{method}' came before notifications/initialized.")
            case "tools/list":
                plain = {"inputSchema": {"type": "object"}}
                listed = [{"name": name, **plain, **self.listings.get(name, {})} for name in self.tools]
                return self._page("tools", listed, params)
            case "tools/call":
                return await self._call(params.get("name"), params.get("arguments") or {})
            case "resources/list":
                return self._page("resources", [{"uri": uri, "name": uri} for uri in self.resources], params)
            case "resources/read":
                return {"contents": [self._read(params.get("uri"))]}
        raise not_served(method)

    def _page(self, key: str, items: list[Any], params: Any) -> dict[str, Any]:
        if not str(cursor := params.get("cursor") or "0").isdecimal():
            raise JsonRpcError(INVALID_PARAMS, f"Unknown cursor {cursor!r}.")
        end = int(cursor) + self.page_size
        return {key: items[int(cursor) : end]} | ({"nextCursor": str(end)} if end < len(items) else {})

    async def _call(self, name: str, arguments: dict[str, Any]) -> Any:
        if name not in self.tools:
            raise JsonRpcError(INVALID_PARAMS, f"Unknown tool '{name}'.")
        answer = self.tools[name]
        try:
            answer = answer(**arguments) if callable(answer) else answer
            answer = await answer if inspect.isawaitable(answer) else answer
        except Exception as error:
            return {"content": [{"type": "text", "text": describe(error)}], "isError": True}
        if isinstance(answer, dict) and "content" in answer:
            return answer
        return {"content": [{"type": "text", "text": answer if isinstance(answer, str) else json.dumps(answer)}]}

    def _read(self, uri: str) -> dict[str, str]:
        if (content := self.resources.get(uri)) is None:
            raise JsonRpcError(NOT_FOUND, f"Unknown resource '{uri}'.")
        if isinstance(content, str):
            return {"uri": uri, "text": content}
        return {"uri": uri, "blob": base64.b64encode(content).decode()}
