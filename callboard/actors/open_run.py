"""A run that this process follows: its cached board, and the feed that its streams wait on."""

import asyncio
from collections.abc import Sequence
from typing import Protocol

from callboard.core.board.state import Board, Events
from callboard.messages import events as ev

RING = 4096
UNREAD = Board("")
"""Stands for the board of each run that waits to be opened, of which there may be thousands. It never changes."""


class Follower(Protocol):
    """Whoever acts on a run in this process."""

    def schedule(self, board: Board) -> Events:
        """Ends each transaction that stirred the board, so that a claim or a stop costs no commit of its own."""

    def stirred(self, events: Sequence[ev.StoredEvent]) -> None:
        """Hears of that transaction once it is stored, and of other processes' too."""


class OpenRun:
    def __init__(self, run_id: str) -> None:
        self.id = run_id
        self.board = UNREAD
        self.users = 0
        self.stored = 0
        """The last event known to be committed. During a commit the board is ahead of it."""
        self.clock_offset = 0.0
        """The journal's clock less ours."""
        self.follower: Follower | None = None
        self.streamed = False
        """A handle in this process may ask for its live events."""
        self._ring: list[ev.LiveEvent] = []
        self.live_count = 0
        self._news: asyncio.Event | None = None

    @property
    def has_stopped(self) -> bool:
        return self.board.stop is not None and self.stored == self.board.seq

    def publish(self, events: Sequence[ev.StoredEvent]) -> None:
        """All that the board has folded is in the journal. A follower is given the `events` that are new."""
        board = self.board
        grown, self.stored = board.seq > self.stored, board.seq
        if board.stirred:
            board.stirred = False
            if self.follower:
                self.follower.stirred(events)
        if self._news and grown:
            self.wake()

    def publish_live(self, event: ev.LiveEvent) -> None:
        if len(self._ring) == 2 * RING:
            del self._ring[:RING]
        self._ring.append(event)
        self.live_count += 1
        self.wake()

    def live_since(self, count: int) -> list[ev.LiveEvent]:
        wanted = self.live_count - count
        events = self._ring[-min(wanted, RING) :] if wanted else []
        if wanted > len(events):
            first = events[0]
            events.insert(0, ev.Lagged(run_id=self.id, seq=first.seq, time=first.time, missed=wanted - len(events)))
        return events

    def wake(self) -> None:
        if self._news:
            self._news.set()
            self._news = None

    async def news(self) -> None:
        """Return at the next commit or live event. Look at the state, then call this with no await between."""
        self._news = self._news or asyncio.Event()
        await self._news.wait()
