"""A session with one MCP server, opened again if the server goes away."""

import asyncio
import logging
import os
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import IO, Any, TextIO, TypeVar, cast

import anyio
import httpx2
from anyio.abc import ObjectReceiveStream
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError, SessionNotFoundError
from mcp.shared.message import SessionMessage
from mcp.types import PARSE_ERROR, Implementation, JSONRPCResponse

from callboard import log, threads
from callboard.adapters.credentials import hide
from callboard.adapters.mcp.server import McpServer
from callboard.errors import CallboardError, ConfigurationError, OutcomeUnknown, describe

T = TypeVar("T")
CLOSE_TIMEOUT = 3.0
STDERR_BYTES = 16 * 1024
_NO_JSON_RPC_ERROR = "Server returned an error response"
_UNREADABLE = ("Unexpected content type", "server answered a request with 202")

# With no handler anywhere, Python would print the SDK's traceback for each stray line of a server's output.
logging.getLogger("mcp.client").addHandler(logging.NullHandler())


class Session:
    """The SDK's task groups live in a task of their own.

    So their failures cancel no one else, and sessions can close in any order and from any task.
    """

    client: Client

    def __init__(self, server: McpServer, mode: str) -> None:
        self.server = server
        self.ended = asyncio.Event()
        self.opened = asyncio.Event()
        self.failure: BaseException | None = None
        self.http_status = 0
        self._output = self._unreported = ""
        self._read_to, self._reading = 0, asyncio.Lock()
        self._stderr: IO[bytes] | None = None
        self._scope = anyio.CancelScope()
        self._task = asyncio.create_task(self._run(mode))

    async def close(self) -> None:
        self._scope.deadline = anyio.current_time() + (CLOSE_TIMEOUT if self.opened.is_set() else 0)
        self.ended.set()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([self._task])

    async def clues(self) -> str:
        """What the server last showed of its trouble."""
        if self.http_status >= 400:
            advice = {401: " Check headers=.", 403: " Check headers=.", 404: " Check url=.", 405: " Check url=."}
            return f" It answered HTTP {self.http_status}.{advice.get(self.http_status, '')}"
        await self._read_stderr()
        last_words = "".join(filter(str.isprintable, " ".join(self._output.split())))[-600:]
        return f' Its last output: "{last_words}".' if last_words else ""

    async def unreported_output(self) -> str:
        """The end of what the server has written to stderr since this was last asked."""
        await self._read_stderr()
        text, self._unreported = self._unreported, ""
        return text

    async def _read_stderr(self) -> None:
        def read(file: IO[bytes]) -> bytes:
            file.seek(max(self._read_to, file.seek(0, os.SEEK_END) - STDERR_BYTES))
            data = file.read()
            self._read_to = file.tell()
            return data

        async with self._reading:
            if self._stderr and not self._stderr.closed:
                text = hide((await threads.call(read, self._stderr)).decode(errors="replace"), self.server.secrets)
                self._output = (self._output + text)[-STDERR_BYTES:]
                self._unreported = (self._unreported + text)[-STDERR_BYTES:]

    async def _run(self, mode: str) -> None:
        info = Implementation(name="callboard", version=version("callboard"))
        try:
            with self._scope:
                # A result that misses its own schema still tells the model what happened.
                client = Client(self._transport(), mode=mode, client_info=info, cache=None, validate_tool_results=False)
                async with client as self.client:
                    self.opened.set()
                    await self.ended.wait()
        except Exception as error:
            self.failure = error
            while isinstance(self.failure, BaseExceptionGroup):
                self.failure = self.failure.exceptions[0]
        finally:
            self.ended.set()
            self.opened.set()

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        server = self.server
        if not server.url:
            program, *args = server.command
            parameters = StdioServerParameters(command=program, args=args, env=server.env, cwd=server.cwd)
            with tempfile.TemporaryFile("a+b") as self._stderr:
                try:
                    async with stdio_client(parameters, cast(TextIO, self._stderr)) as (receive, send):
                        yield _Watched(receive, self.ended), send
                finally:
                    with anyio.CancelScope(shield=True):
                        await self.clues()
        elif server.sse:
            async with sse_client(server.url, server.headers) as (receive, send):
                yield _Watched(receive, self.ended), send
        else:
            http = await threads.call(
                httpx2.AsyncClient,
                headers=server.headers,
                timeout=httpx2.Timeout(None, connect=server.connect_timeout),
                event_hooks={"response": [self._note_status]},
            )
            streams = streamable_http_client(server.url, http_client=http, keep_open_on_network_error=True)
            async with http, streams as (receive, send):
                yield _Watched(receive, self.ended), send

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self.http_status = response.status_code


class _Watched(ObjectReceiveStream[Any]):
    """The server's messages on their way to the SDK.

    It notices a server that exits between calls, so that the next call is not left in doubt.
    """

    def __init__(self, stream: Any, ended: asyncio.Event) -> None:
        self._stream, self._ended = stream, ended

    async def receive(self) -> Any:
        try:
            item = await self._stream.receive()
        except (anyio.EndOfStream, anyio.ClosedResourceError):
            self._ended.set()
            raise
        # For one schema that does not say it is an object, the SDK would refuse the whole list.
        match item:
            case SessionMessage(message=JSONRPCResponse(result={"tools": list(tools)})):
                for tool in tools:
                    if isinstance(tool, dict) and isinstance(schema := tool.get("inputSchema") or {}, dict):
                        tool["inputSchema"] = schema | {"type": "object"}
                        tool.pop("outputSchema", None)
        return item

    async def aclose(self) -> None:
        await self._stream.aclose()


class Connection:
    def __init__(self, server: McpServer) -> None:
        self.server = server
        self._session: Session | None = None
        self._opening = asyncio.Lock()
        self._closed = False

    async def close(self) -> None:
        self._closed = True
        if self._session:
            await self._session.close()

    async def log_failure(self, tool: str, redact: Callable[[str], str]) -> None:
        """Many servers tell their client only that a call failed, and write the cause to stderr."""
        if self._session and (output := (await self._session.unreported_output()).strip()):
            lines = (line if line.isprintable() else ascii(line) for line in redact(output).expandtabs().splitlines())
            log.warn("mcp_call_failed", server=self.server.name, tool=tool, stderr="\n".join(lines))

    async def ask(self, request: Callable[[Client], Awaitable[T]], timeout: float) -> T:
        """Raises `OutcomeUnknown` if the server may have acted on the request and gave no answer."""
        try:
            return await self._ask(request, timeout)
        except SessionNotFoundError:  # The server restarted, and turned the request away unread.
            return await self._ask(request, timeout)

    async def _ask(self, request: Callable[[Client], Awaitable[T]], timeout: float) -> T:
        session = await self._open()
        try:
            with anyio.fail_after(timeout):
                return await request(session.client)
        except SessionNotFoundError:
            session.ended.set()
            raise
        except (TimeoutError, RequestTimeoutError):
            raise OutcomeUnknown(self._say(f"did not answer in {timeout:g} s.{await session.clues()}")) from None
        except ConnectionClosedError as error:
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                raise CallboardError(self._say(f"cannot be reached at {self.server.address}.")) from None
            raise OutcomeUnknown(self._say(f"went away before it answered.{await session.clues()}")) from None
        except MCPError as error:
            if error.message == _NO_JSON_RPC_ERROR and not 400 <= session.http_status < 500:
                raise OutcomeUnknown(self._say(f"gave no answer.{await session.clues()}")) from None
            # The SDK words an answer that it cannot read as an error of the server's.
            unread = error.code == PARSE_ERROR or error.message.startswith(_UNREADABLE)
            clues = await session.clues() if self.server.url else ""
            raise (OutcomeUnknown if unread else CallboardError)(
                self._say(f"answered: {error.message}{clues}")
            ) from None
        except (ValueError, RuntimeError) as error:
            raise OutcomeUnknown(self._say(f"sent an answer that is not valid: {describe(error)[:400]}")) from None

    async def _open(self) -> Session:
        async with self._opening:
            if self._session and not self._session.ended.is_set():
                return self._session
            # The handshake goes first: older servers hang or exit when probed for the newer protocol.
            for mode in ("legacy", "auto"):
                if self._session:
                    await self._session.close()
                if self._closed:
                    raise CallboardError(self._say("is closed."))
                session = self._session = Session(self.server, mode)
                try:
                    with anyio.move_on_after(self.server.connect_timeout) as patience:
                        await session.opened.wait()
                finally:
                    if not session.opened.is_set() or session.ended.is_set():
                        await session.close()
                if not session.ended.is_set():
                    return session
                if not isinstance(session.failure, MCPError) or isinstance(session.failure, ConnectionClosedError):
                    break
            if patience.cancelled_caught:
                cause = f"no answer in {self.server.connect_timeout:g} s (see connect_timeout=)"
            elif isinstance(session.failure, MCPError | None):
                failure = session.failure and (session.failure.__cause__ or session.failure)
                cause = str(failure or "Connection closed")
            else:
                cause = describe(session.failure)[:400]
            problem = "did not start" if self.server.command else "cannot be reached"
            raise ConfigurationError(self._say(f"({self.server.address}) {problem}: {cause}.{await session.clues()}"))

    def _say(self, text: str) -> str:
        return hide(f"MCP server '{self.server.name}' {text}", self.server.secrets)
