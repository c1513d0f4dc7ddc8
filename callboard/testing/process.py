"""A JSON-RPC peer in a real child process."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

import anyio
from anyio.abc import ByteReceiveStream, Process

from callboard.errors import ConfigurationError
from callboard.protocol.endpoint import Handler, JsonRpcLineEndpoint

_INHERITED = ("PATH", "SYSTEMROOT")
_STDERR_KEPT = 2**20
_GRACE = 2.0


class IsolatedJsonRpcProcess:
    """`async with` starts `command` and gives the endpoint on its stdin and stdout.

    The child sees `env` and the search path, and nothing else of this process's environment.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | Path | None = None,
        timeout: float = 30,
    ) -> None:
        self.command = [command] if isinstance(command, str) else [str(part) for part in command]
        self.env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | dict(env or {})
        self.cwd = cwd
        self.timeout = timeout
        self.pid: int | None = None
        self.returncode: int | None = None
        self._stderr = bytearray()

    @property
    def stderr(self) -> str:
        """The last MiB that the child wrote there."""
        return self._stderr.decode(errors="replace")

    async def __aenter__(self) -> JsonRpcLineEndpoint:
        self._connection = self.connect()
        return await self._connection.__aenter__()

    async def __aexit__(self, *error: object) -> None:
        await self._connection.__aexit__(None, None, None)

    @contextlib.asynccontextmanager
    async def connect(self, handler: Handler | None = None) -> AsyncIterator[JsonRpcLineEndpoint]:
        """As `async with`, and `handler` answers what the child asks."""
        try:
            child = await anyio.open_process(self.command, env=self.env, cwd=self.cwd, start_new_session=True)
        except OSError as error:
            raise ConfigurationError(f"Cannot start '{self.command[0]}': {error}.") from None
        assert child.stdin and child.stdout and child.stderr
        self.pid = child.pid
        listener = asyncio.create_task(self._listen(child.stderr))
        try:
            async with JsonRpcLineEndpoint(child.stdout, child.stdin, handler, timeout=self.timeout) as endpoint:
                yield endpoint
        finally:
            with anyio.CancelScope(shield=True):
                await self._stop(child, listener)

    async def _listen(self, stderr: ByteReceiveStream) -> None:
        with contextlib.suppress(anyio.ClosedResourceError):
            async for chunk in stderr:
                self._stderr += chunk
                del self._stderr[:-_STDERR_KEPT]

    async def _stop(self, child: Process, listener: asyncio.Task[None]) -> None:
        with anyio.move_on_after(_GRACE):
            await child.wait()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                child.kill()
            else:
                os.killpg(child.pid, signal.SIGKILL)
        await asyncio.wait([listener], timeout=_GRACE)
        listener.cancel()
        await child.aclose()
        self.returncode = child.returncode
