"""One end of a JSON-RPC connection: it asks, and it answers."""

import asyncio
import contextlib
import inspect
import itertools
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, Self

import anyio
from anyio.abc import AnyByteReceiveStream, AnyByteSendStream

from callboard.errors import CallboardError, describe
from callboard.protocol.codec import INTERNAL_ERROR, FrameError, JsonRpcError, JsonRpcLineCodec, Message, not_served

Handler = Callable[[str, Any], Any]
MAX_HANDLERS = 256
_BROKEN = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


class PeerClosed(CallboardError, ConnectionError):
    """The connection ended."""


class PeerTimeout(CallboardError, TimeoutError):
    """The peer did not answer in time."""


class JsonRpcLineEndpoint:
    """Use it with `async with`, over a pair of anyio byte streams.

    `handler(method, params)`, sync or async, gets the peer's requests and notifications, starting in the
    order that they came. What it returns is a request's result.
    """

    def __init__(
        self,
        receive: AnyByteReceiveStream,
        send: AnyByteSendStream,
        handler: Handler | None = None,
        *,
        timeout: float = 30,
        codec: JsonRpcLineCodec | None = None,
    ) -> None:
        self.timeout = timeout
        self.refused: deque[str] = deque(maxlen=100)
        """Why the latest bad frames and stray responses were dropped."""
        self._receive, self._send, self._handler = receive, send, handler
        self._codec = codec or JsonRpcLineCodec()
        self._ids = itertools.count(1)
        self._pending: dict[int | str, asyncio.Future[Message | None]] = {}
        self._handlers: set[asyncio.Task[None]] = set()
        self._writing = asyncio.Lock()
        self._closed = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._reader = asyncio.create_task(self._read())
        return self

    async def __aexit__(self, *error: object) -> None:
        self._close()
        tasks = [self._reader, *self._handlers]
        for task in tasks:
            task.cancel()
        with anyio.move_on_after(self.timeout, shield=True), contextlib.suppress(*_BROKEN):
            await asyncio.wait(tasks)
            await self._send.aclose()

    async def request(self, method: str, params: Any = None, *, timeout: float | None = None) -> Any:
        """The peer's result. Raises `JsonRpcError`, `PeerTimeout` or `PeerClosed`."""
        request_id, timeout = next(self._ids), self.timeout if timeout is None else timeout
        answer = self._pending[request_id] = asyncio.get_running_loop().create_future()
        try:
            with anyio.fail_after(timeout):
                if not self._closed.is_set():
                    await self._write({"id": request_id, **_call(method, params)})
                response = None if self._closed.is_set() and not answer.done() else await answer
        except TimeoutError:
            raise PeerTimeout(f"The peer did not answer '{method}' in {timeout:g} s.{self._hint()}") from None
        finally:
            del self._pending[request_id]
        if response is None:
            raise PeerClosed(f"The connection closed before '{method}' was answered.{self._hint()}")
        if error := response.get("error"):
            raise JsonRpcError(error["code"], error["message"], error.get("data"))
        return response["result"]

    async def notify(self, method: str, params: Any = None) -> None:
        """Send a message that gets no response."""
        with anyio.move_on_after(self.timeout):
            return await self._write(_call(method, params))
        raise PeerTimeout(f"The peer did not read '{method}' in {self.timeout:g} s.")

    async def wait_closed(self) -> None:
        """Return once the peer has stopped sending and all that it asked has been answered."""
        await self._closed.wait()
        if self._handlers:
            await asyncio.wait(self._handlers)

    async def _write(self, fields: Message) -> None:
        frame = self._codec.encode({"jsonrpc": "2.0", **fields})
        try:
            async with self._writing:
                await self._send.send(frame)
        except _BROKEN:
            self._close()
            raise PeerClosed(f"The connection is closed.{self._hint()}") from None

    async def _read(self) -> None:
        try:
            with contextlib.suppress(*_BROKEN):
                async for chunk in self._receive:
                    for item in self._codec.feed(chunk):
                        await self._dispatch(item)
            self._codec.finish()
        except FrameError as error:
            self.refused.append(str(error))
        finally:
            self._close()

    async def _dispatch(self, item: Message | FrameError) -> None:
        if isinstance(item, FrameError):
            self.refused.append(str(item))
            await self._start(self._answer(None, _error(item)))
        elif "method" in item:
            await self._start(self._handle(item))
        elif (answer := self._pending.get(item.get("id", ""))) and not answer.done():
            answer.set_result(item)
        else:
            self.refused.append(f"A response matches no pending request: {str(item)[:200]}.")

    async def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._handlers.add(task)
        task.add_done_callback(self._handlers.discard)
        if len(self._handlers) >= MAX_HANDLERS:  # Stop reading: a flood must not fill the memory.
            await asyncio.wait(self._handlers, return_when=asyncio.FIRST_COMPLETED)

    async def _handle(self, message: Message) -> None:
        try:
            if self._handler is None:
                raise not_served(message["method"])
            result = self._handler(message["method"], message.get("params", {}))
            outcome = {"result": await result if inspect.isawaitable(result) else result}
        except Exception as error:
            outcome = _error(error)
        if "id" in message:
            await self._answer(message["id"], outcome)

    async def _answer(self, request_id: int | str | None, outcome: Message) -> None:
        with anyio.move_on_after(self.timeout), contextlib.suppress(PeerClosed, FrameError):
            try:
                await self._write({"id": request_id, **outcome})
            except FrameError as error:
                await self._write({"id": request_id, **_error(JsonRpcError(INTERNAL_ERROR, str(error)))})

    def _close(self) -> None:
        self._closed.set()
        for answer in self._pending.values():
            if not answer.done():
                answer.set_result(None)

    def _hint(self) -> str:
        return f" The last frame refused: {self.refused[-1]}" if self.refused else ""


def _call(method: str, params: Any) -> Message:
    return {"method": method} if params is None else {"method": method, "params": params}


def _error(error: Exception) -> Message:
    if not isinstance(error, JsonRpcError):
        error = JsonRpcError(INTERNAL_ERROR, describe(error))
    data = {} if error.data is None else {"data": error.data}
    return {"error": {"code": error.code, "message": str(error), **data}}
