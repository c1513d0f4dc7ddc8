"""Server-sent events, and how many streams may be open.

Each stream pulls from the journal by its own cursor and only as fast as its client reads. So nothing piles up for a
slow client, and a client that comes back, to any replica, goes on where it was.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, aclosing, contextmanager, suppress
from dataclasses import dataclass
from typing import cast

from fastapi import HTTPException
from sse_starlette import EventSourceResponse
from starlette.types import Receive, Scope, Send

from callboard import AgentEvent, AgentTeam, CallboardError, ConfigurationError, RunNotFound
from callboard.hosts.server.callers import Caller
from callboard.messages.events import LiveEvent

Frames = AsyncGenerator[bytes, None]


@dataclass(frozen=True)
class Limits:
    """What one server process takes on."""

    body_bytes: int = 10 * 1024 * 1024
    """Of one request, with its attachments in base64."""
    streams: int = 800
    streams_per_caller: int = 32
    """For a caller who is confined by metadata."""
    stalled_seconds: float = 60
    """A stream whose client has taken nothing for this long is closed."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not (isinstance(value, int | float) and value > 0):
                raise ConfigurationError(f"The limit {name} is a number above zero; got {value!r}.")


class Streams:
    def __init__(self, limits: Limits) -> None:
        self.count = 0
        self._limits = limits
        self._by_caller: Counter[str] = Counter()

    @contextmanager
    def place_for(self, caller: Caller) -> Iterator[None]:
        most, most_each = self._limits.streams, self._limits.streams_per_caller
        if self.count >= most or (caller.metadata and self._by_caller[caller.name] >= most_each):
            whose = f"The server has {most}" if self.count >= most else f"You have {most_each}"
            raise HTTPException(429, f"{whose} open streams, which is the limit.", {"Retry-After": "5"})
        self.count += 1
        self._by_caller[caller.name] += 1
        try:
            yield
        finally:
            self.count -= 1
            self._by_caller -= Counter([caller.name])

    def respond(self, frames: Frames) -> EventSourceResponse:
        return _Stream(_until_deleted(frames), sep="\n", send_timeout=self._limits.stalled_seconds)


async def _until_deleted(frames: Frames) -> Frames:
    with suppress(RunNotFound):
        async with aclosing(frames):
            async for each in frames:
                yield each
                await asyncio.sleep(0)  # A long backlog leaves others their turn, and stops when its client has gone.


class _Stream(EventSourceResponse):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        except* (TimeoutError, CallboardError):
            pass  # The connection is dropped. A client that comes back is told what is wrong with the journal.


def following(team: AgentTeam, run_id: str, after: int) -> AbstractAsyncContextManager[AsyncIterator[AgentEvent]]:
    """A run's events to its next stop. Leaving early lets go of the run."""
    return aclosing(cast(AsyncGenerator[AgentEvent, None], team.events(run_id, after, follow=True)))


def frame(event: AgentEvent) -> bytes:
    """Live text has no id, since it is not stored. What a run keeps about its host stays there."""
    if event.type == "run_started":
        event = event.model_copy(update={"launch": {}, "secrets": ()})
    cursor = "" if isinstance(event, LiveEvent) else f"id: {event.seq}\n"
    return f"{cursor}data: {event.model_dump_json()}\n\n".encode()
