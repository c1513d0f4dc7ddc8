"""Running a program within limits of time and output, and leaving nothing of it behind."""

import asyncio
import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import anyio

from callboard import threads
from callboard.errors import ConfigurationError, Refusal
from callboard.toolkit import system
from callboard.toolkit.anchors import clip

OUTPUT_BYTES = 10 * 1024 * 1024
LONGEST_START = 120
GAP = "\n[... output left out ...]\n"
Argv = Sequence[str | os.PathLike[str]]


@dataclass(frozen=True)
class ProcessResult:
    """How a program ended, and what it printed."""

    exit_code: int | None
    """Negative for a signal. None if the program was still running when it was ended."""
    stdout: str
    stderr: str
    timed_out: bool = False
    truncated: bool = False


class ProcessRunner:
    """Runs an argv, never a shell line. `max_output` is in bytes, for stdout and stderr together."""

    def __init__(self, max_output: int = OUTPUT_BYTES) -> None:
        self.max_output = max_output

    async def run(
        self,
        argv: Argv,
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        timeout: float = 120,
        input: str | bytes | None = None,
    ) -> ProcessResult:
        """`env` is the whole environment. By default it is PATH, HOME and the like, but no keys."""
        data = input.encode() if isinstance(input, str) else input
        child = await capture(argv, env=env, cwd=cwd, timeout=timeout, input=data, most=self.max_output)
        return child.result()


class Child(asyncio.SubprocessProtocol):
    """A program's raw output. `consume` takes stdout as it comes, and returns True when it has enough."""

    def __init__(self, most: int, consume: Callable[[bytes], bool] | None, ready: bytes = b"") -> None:
        self.began, self._ready = asyncio.Event(), ready
        self.stdout, self.stderr = bytearray(), bytearray()
        self.exit_code: int | None = None
        self.timed_out = self.overflowed = self.satisfied = False
        self.finished, self.closed = asyncio.Event(), asyncio.Event()
        self.open_pipes = {1, 2}
        self._most, self._consume = most, consume
        self._ends = {1: bytearray(), 2: bytearray()}
        """The last of what each stream wrote after its first `most` bytes."""

    def result(self) -> ProcessResult:
        out, err = (
            (head + self._ends[fd]).decode(errors="replace") for fd, head in ((1, self.stdout), (2, self.stderr))
        )
        # A flood on one stream leaves the other at least half of the room.
        stderr = _both_ends(err, max(self._most // 2, self._most - len(out.encode())))
        stdout = _both_ends(out, self._most - len(stderr.encode()))
        return ProcessResult(self.exit_code, stdout, stderr, self.timed_out, (stdout, stderr) != (out, err))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 1 and self._consume:
            self.satisfied = self.satisfied or self._consume(data)
            if self.satisfied:
                self.finished.set()
            return
        kept = self.stdout if fd == 1 else self.stderr
        self.overflowed |= len(kept) + len(data) > self._most
        room = self._most - len(kept)
        kept += data[:room]
        if not self.began.is_set() and self._ready in self.stderr:
            self.began.set()
        self._ends[fd] += data[room:]
        del self._ends[fd][: -(self._most // 2 + 1)]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self.open_pipes.discard(fd)

    def process_exited(self) -> None:
        self.began.set()
        self.finished.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()


def _both_ends(text: str, size: int) -> str:
    """At most `size` bytes. The end is kept too, since that is where a program says how it went."""
    data = text.encode()
    if len(data) <= size:
        return text
    gap = GAP if size > 4 * len(GAP) else ""
    tail = data[len(data) - (size - len(gap)) // 2 :].decode(errors="ignore")
    return clip(text, size - len(gap) - len(tail.encode())) + gap + tail


async def capture(
    argv: Argv,
    *,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    timeout: float,
    input: bytes | None = None,
    most: int = OUTPUT_BYTES,
    consume: Callable[[bytes], bool] | None = None,
    pass_fds: Sequence[int] = (),
    ready: bytes = b"",
) -> Child:
    """With `ready`, the time counts from when the program has written that to stderr."""
    if isinstance(argv, str | bytes) or not argv:
        raise ConfigurationError('A program is given as a list, like ["git", "status"], not as a shell line.')
    if not isinstance(timeout, int | float) or not 0 < timeout < float("inf"):
        raise ConfigurationError(f"A timeout is a finite number of seconds above zero; got {timeout!r}.")
    try:
        # A cancel during the start would end the program but not what it has started.
        with anyio.CancelScope(shield=True):
            transport, child = await asyncio.get_running_loop().subprocess_exec(
                lambda: Child(most, consume, ready),
                *[os.fspath(word) for word in argv],
                stdin=subprocess.DEVNULL if input is None else subprocess.PIPE,
                env=system.plain_environment() if env is None else dict(env),
                cwd=cwd,
                start_new_session=True,
                pass_fds=pass_fds,
            )
    except (OSError, ValueError, TypeError) as error:
        raise Refusal(f"'{argv[0]}' could not be started: {error}. Check its name, folder and arguments.") from None
    try:
        if isinstance(stdin := transport.get_pipe_transport(0), asyncio.WriteTransport):
            stdin.write(input or b"")
            stdin.write_eof()
        if ready:
            with anyio.move_on_after(LONGEST_START):
                await child.began.wait()
        with anyio.move_on_after(timeout) as clock:
            await child.finished.wait()
        child.timed_out, child.exit_code = clock.cancelled_caught, transport.get_returncode()
    finally:
        await _end(transport, child)
    return child


async def _end(transport: asyncio.SubprocessTransport, child: Child) -> None:
    try:
        with anyio.CancelScope(shield=True):
            await threads.call(system.end_tree, transport.get_pid(), running=transport.get_returncode() is None)
        with anyio.move_on_after(0.2, shield=True):
            await child.closed.wait()
        if not child.closed.is_set():
            pipes = filter(None, map(transport.get_pipe_transport, child.open_pipes))
            with anyio.move_on_after(2, shield=True):
                await threads.call(system.end_writers, [pipe.get_extra_info("pipe").fileno() for pipe in pipes])
                await child.closed.wait()
    finally:
        transport.close()
