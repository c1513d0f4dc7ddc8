"""One run's part of a transaction: decisions are made on the newest board, and their events become records."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from callboard.actors.process import snapshots
from callboard.actors.process.feed import Memo, RunFeed
from callboard.core.board import queue, reports, schedule
from callboard.core.board.fold import fold
from callboard.core.board.state import Board, Decide, Events
from callboard.core.ports.content import content_uri
from callboard.core.ports.journal import Append, Head, RunKey
from callboard.messages import events as ev
from callboard.messages import records
from callboard.messages.records import Record

T = TypeVar("T")
LARGEST_DRIFT = 30.0
"""A journal's clock that gains more seconds than this on a steady one, between two commits, has been set."""


class Lease(NamedTuple):
    """A worker's hold on a task. Each start of the task has a higher epoch, which shuts out the earlier holders."""

    task_id: str
    epoch: int


class LeaseEnded(Exception):
    """The task is no longer this worker's."""


class Change(NamedTuple):
    """A decision to make. One that is made under a lease writes nothing unless the lease still holds."""

    decide: Decide[Any]
    lease: Lease | None = None
    memo: object = None
    """Kept for the task's next lease if this decision ends the present one."""


class Committed(NamedTuple, Generic[T]):
    value: T
    events: Sequence[ev.StoredEvent]
    ends_lease: bool


class Spoiled(Exception):
    """A decision failed half way, so the board holds events that will not be stored. `__cause__` has the reason."""


@dataclass(slots=True, eq=False, repr=False)
class RunState:
    """What the writer keeps of a run."""

    board: Board
    head: Head = field(default_factory=Head)
    """Where the run is known to end in the store. The board may be behind that while it is read."""
    steady_offset: float | None = None
    """The journal's clock less the monotonic one, at our last commit."""
    snapshot_seq: int = 0
    """Of the last snapshot that this process made or read."""

    def fold_stored(self, stored: Iterable[Record]) -> None:
        for record in stored:
            self.steady_offset = None
            fold_record(self.board, record)


def fold_record(board: Board, record: Record) -> None:
    if record.seq != board.seq + 1:
        raise records.damaged(board.run_id, f"event {board.seq + 1} is missing")
    event = records.decode(board.run_id, record)
    try:
        fold(board, event)
    except (LookupError, AttributeError) as error:
        raise records.damaged(board.run_id, f"event {record.seq} does not follow from those before it") from error


class Transaction:
    def __init__(self, state: RunState, now: float) -> None:
        self.records: list[Record] = []
        self._state = state
        self._board = board = state.board
        self._listed = (board.status, board.pooled) if board.seq else None
        self._memos: dict[str, Memo] = {}
        self._read_clock(now)

    def carry_out(self, change: Change) -> Committed[Any] | Exception:
        """A decision that raises before its first event has changed nothing, and its error is its outcome."""
        board, before, lease = self._board, self._board.seq, change.lease
        wanted = len(board.contents)
        if lease and not holds(board, lease):
            return LeaseEnded()
        try:
            value, events = self._apply(change.decide(board))
        except Exception as error:
            if board.seq == before:
                del board.contents[wanted:]
                return error
            raise Spoiled from error
        ends_lease = lease is not None and not holds(board, lease)
        if lease and ends_lease and change.memo is not None:
            self._memos[lease.task_id] = Memo(board.seq, change.memo)
        return Committed(value, events, ends_lease)

    def append(self, feed: RunFeed, observed: bool) -> Append | None:
        board, is_followed = self._board, feed.on_change is not None
        entries = queue.entries(board, is_followed) if board.needs_scheduling and board.pooled else None
        contents, board.contents = {content_uri(data): data for data in board.contents}, []
        if not self.records and entries is None:
            return None
        summary = reports.summary(board) if board.stop or (board.status, board.pooled) != self._listed else None
        snapshot = None
        if self._memos and snapshots.is_due(board, self._state.snapshot_seq):
            snapshot = snapshots.pack(snapshots.Snapshot(board, feed.memos | self._memos))
            self._state.snapshot_seq = board.seq
        return Append(board.start.team, board.start.nonce, self.records, summary, observed, entries, contents, snapshot)

    def keep_memos(self, feed: RunFeed) -> None:
        feed.memos.update(self._memos)

    def _read_clock(self, now: float) -> None:
        """Record a step of the clock, so that budgets and timers do not take it for time that passed."""
        board, state, offset = self._board, self._state, now - time.monotonic()
        step = 0.0 if state.steady_offset is None or not board.running else offset - state.steady_offset
        state.steady_offset = offset
        if abs(step) < LARGEST_DRIFT:
            step = now - board.time if now < board.time - schedule.CLOCK_TOLERANCE else 0
        board.now = now if step else max(now, board.time)
        if step:
            self._apply(_clock_stepped(step))

    def _apply(self, deciding: Any) -> tuple[Any, list[ev.StoredEvent]]:
        events: list[ev.StoredEvent] = []
        while True:
            try:
                event = next(deciding)
            except StopIteration as end:
                return end.value, events
            # The board gets what a later reader will get, so nothing is stored that could not be read back.
            record, stored = records.place(event, self._place_of(event))
            events.append(stored)
            fold(self._board, events[-1])
            self.records.append(record)

    def _place_of(self, event: ev.StoredEvent) -> dict[str, Any]:
        board = self._board
        agent = parent = ""
        if task := board.tasks.get(event.task_id):
            agent, parent = task.agent or "", task.parent.id if task.parent else ""
        elif event.type == "task_created":
            agent, parent = event.task.assignee or "", (event.creator or "") if event.kind == "subagent" else ""
        place = {"run_id": board.run_id, "seq": board.seq + 1, "time": board.now, "parent": parent}
        place["agent"] = "" if event.agent else agent
        return {name: value for name, value in place.items() if value}


def holds(board: Board, lease: Lease) -> bool:
    task = board.running.get(lease.task_id)
    return task is not None and task.epoch == lease.epoch


def publish(feed: RunFeed, state: RunState) -> None:
    """Say that all which the board has folded is in the journal."""
    board = state.board
    if board.seq:
        state.head = Head(board.start.nonce, board.seq)
        feed.key, feed.seq, feed.has_stopped = RunKey(board.run_id, board.start.nonce), board.seq, bool(board.stop)
        feed.wake()
    if board.needs_scheduling:
        feed.tell_of_change()
    board.needs_scheduling = False


def _clock_stepped(seconds: float) -> Events:
    yield ev.ClockStepped(seconds=seconds)
