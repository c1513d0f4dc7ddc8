"""Stores in memory, for testing tools without a journal."""

import json
from typing import Any

from callboard.core.ports.content import content_uri
from callboard.errors import Refusal


class InMemoryToolkitContentStore:
    """A content store to pass as `ToolContext(content=...)`."""

    def __init__(self) -> None:
        self._items: dict[str, bytes] = {}

    async def put(self, data: bytes) -> str:
        """Keep the bytes, and return their URI."""
        self._items[uri := content_uri(data)] = bytes(data)
        return uri

    async def get(self, uri: str, start: int = 0, size: int | None = None) -> bytes:
        """The bytes at a URI, or a part of them."""
        if uri not in self._items:
            raise Refusal(f"Nothing is stored at '{uri[:100]}'. Copy the URI exactly as it was given.")
        return self._items[uri][start : None if size is None else start + size]


class InMemoryJsonArgumentStore:
    """Keeps a call's arguments as a journal does: as JSON, so what comes back is a copy in JSON's types."""

    def __init__(self) -> None:
        self._content = InMemoryToolkitContentStore()

    async def put(self, arguments: Any) -> str:
        """Equal arguments get the same URI, whatever the order of their keys."""
        try:
            text = json.dumps(arguments, sort_keys=True, separators=(",", ":"), allow_nan=False)
        except (TypeError, ValueError) as error:
            raise Refusal(f"Arguments must be JSON: {error}.") from None
        return await self._content.put(text.encode())

    async def get(self, uri: str) -> Any:
        """The value that `put` gave this URI for."""
        return json.loads(await self._content.get(uri))
