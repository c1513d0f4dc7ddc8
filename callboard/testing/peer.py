"""What the protocol fakes share: each serves real frames, in memory or on its process's stdio."""

import asyncio
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Protocol

import anyio
from anyio.abc import AnyByteReceiveStream, AnyByteSendStream, ByteStream

from callboard import threads
from callboard.protocol.endpoint import Handler, JsonRpcLineEndpoint


class Connectable(Protocol):
    """A fake, or an `IsolatedJsonRpcProcess`."""

    def connect(self, handler: Handler | None = None) -> AbstractAsyncContextManager[JsonRpcLineEndpoint]: ...


class Peer(ABC):
    """The serving side of a protocol. It has one client at a time."""

    endpoint: JsonRpcLineEndpoint
    """The connection to the client, for sending it requests of your own."""

    def __init__(self) -> None:
        self.received: list[tuple[str, Any]] = []
        """Each request and notification, as (method, params)."""

    @abstractmethod
    async def _handle(self, method: str, params: Any) -> Any: ...

    @asynccontextmanager
    async def _serving(self, receive: AnyByteReceiveStream, send: AnyByteSendStream) -> AsyncIterator[None]:
        """Answer a client on these streams for as long as the block lasts."""
        async with JsonRpcLineEndpoint(receive, send, self._record) as self.endpoint:
            yield

    @asynccontextmanager
    async def connect(self, handler: Handler | None = None) -> AsyncIterator[JsonRpcLineEndpoint]:
        """A client's endpoint, joined to this fake in memory. `handler` answers what the fake asks."""
        to_fake, fake_input = anyio.create_memory_object_stream[bytes](64)
        to_client, client_input = anyio.create_memory_object_stream[bytes](64)
        with to_fake, fake_input, to_client, client_input:
            async with (
                self._serving(fake_input, to_client),
                JsonRpcLineEndpoint(client_input, to_fake, handler) as client,
            ):
                yield client

    def run_stdio(self) -> None:
        """Serve on stdin and stdout until stdin ends: the last line of a script that a client starts."""

        async def serve() -> None:
            async with self._serving(_Stdio(), _Stdio()):
                await self.endpoint.wait_closed()

        asyncio.run(serve())

    async def _record(self, method: str, params: Any) -> Any:
        self.received.append((method, params))
        return await self._handle(method, params)


class _Stdio(ByteStream):
    async def receive(self, max_bytes: int = 65536) -> bytes:
        chunk: bytes = await threads.call(os.read, sys.stdin.fileno(), max_bytes)
        if not chunk:
            raise anyio.EndOfStream
        return chunk

    async def send(self, item: bytes) -> None:
        sys.stdout.buffer.write(item)
        sys.stdout.buffer.flush()

    async def send_eof(self) -> None:
        """The process's exit closes its stdio."""

    aclose = send_eof
