"""What the writer tells the rest of the process about one run."""

import asyncio
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from callboard.core.ports.journal import RunKey
from callboard.messages import events as ev

RING = 4096
"""Live events that are kept for a consumer who is behind."""


class Memo(NamedTuple):
    """What a task's runner had in mind when it let the task go. With it, the next lease reads only later events."""

    seq: int
    state: object


class LivePosition(NamedTuple):
    published: int
    so_far: list[ev.LiveEvent]


def joined(pieces: list[ev.Delta]) -> list[ev.Delta]:
    """One delta for the thinking and one for the text."""
    kinds = ([piece for piece in pieces if piece.type == kind] for kind in ("thinking_delta", "text_delta"))
    return [same[-1].model_copy(update={"text": "".join(piece.text for piece in same)}) for same in kinds if same]


class RunFeed:
    """How far a run's journal goes, and the live events that never get there. Any task may wait on it."""

    def __init__(self, run_id: str) -> None:
        self.key = RunKey(run_id, "")
        self.seq = 0
        """The last event that is known to be committed."""
        self.has_stopped = False
        self.failure: BaseException | None = None
        """Why the run cannot be read or written any more, by this process at least."""
        self.on_change: Callable[[], None] | None = None
        """Set by the run's coordinator. It is called when something happened that may call for scheduling."""
        self.watchers: set[Callable[[], None]] = set()
        """Others who are told of the same, such as a workflow with a branch that waits."""
        self.drafts: dict[str, list[ev.Delta]] = {}
        """By task, the pieces of the reply that its model is writing."""
        self.memos: dict[str, Memo] = {}
        self.is_streamed = False
        """Whether anyone may ask for live events."""
        self.live_count = 0
        self._live: deque[ev.LiveEvent] = deque(maxlen=RING)
        self._news: asyncio.Event | None = None

    def fail(self, failure: BaseException) -> None:
        self.failure = self.failure or failure
        self.wake()
        self.tell_of_change()

    def tell_of_change(self) -> None:
        for watcher in filter(None, (self.on_change, *self.watchers)):
            watcher()

    def live_position(self) -> LivePosition:
        """For a consumer who joins now. Each reply in progress starts afresh for it, with the text so far."""
        so_far: list[ev.LiveEvent] = []
        for pieces in filter(None, self.drafts.values()):
            so_far.append(ev.DeltaReset(**pieces[-1].model_dump(exclude={"type", "text"})))
            so_far += joined(pieces)
        return LivePosition(self.live_count, so_far)

    def publish_live(self, event: ev.LiveEvent) -> None:
        self._live.append(event)
        self.live_count += 1
        self.wake()

    def live_since(self, count: int) -> list[ev.LiveEvent]:
        wanted = self.live_count - count
        events = list(islice(reversed(self._live), wanted))[::-1]
        if missed := wanted - len(events):
            events.insert(0, ev.Lagged(run_id=self.key.id, seq=events[0].seq, time=events[0].time, missed=missed))
        return events

    def wake(self) -> None:
        if self._news:
            self._news.set()
            self._news = None

    async def until(self, is_so: Callable[[], object]) -> None:
        """Wait for a condition, which is tried again at each commit, live event and call of `wake`."""
        while not is_so():
            if self.failure:
                raise self.failure
            self._news = self._news or asyncio.Event()
            await self._news.wait()

    async def beyond(self, seq: int) -> None:
        await self.until(lambda: self.seq > seq)
