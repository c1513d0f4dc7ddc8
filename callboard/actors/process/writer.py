"""The journal's writer: the one actor that has the boards, and the only one that appends events.

It takes all the messages that are waiting and commits them in one transaction, so the more work there is, the fewer
commits each piece costs. A fault in one message fails that message, and a fault in one run's records fails that run.
Only a store that cannot be written stops the writer.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from callboard.actors.mailbox import Mailbox, Question
from callboard.actors.process import snapshots
from callboard.actors.process.feed import RunFeed
from callboard.actors.process.observers import Observers
from callboard.actors.process.transaction import Change, Committed, LeaseEnded, RunState, Spoiled, Transaction, publish
from callboard.core.board import tasks
from callboard.core.board.state import Board
from callboard.core.ports.journal import Append, CommitLost, Head, JournalConnection, RunKey, refusal
from callboard.errors import UnreadableRun, describe
from callboard.log import warn
from callboard.messages.records import Record, damaged

T = TypeVar("T")
MAILBOX = 1024
PAGE = 200
"""Events of one run that are read before the others get a turn."""
LOST_COMMITS = 20
GATHERING = 4
"""Turns of the event loop for which a `CommitSoon` waits for a commit that it can share."""


@dataclass(frozen=True, eq=False)
class Commit(Question[Committed[T]]):
    """Make a decision and store its events."""

    run: RunFeed
    change: Change
    durable: bool = False
    """Whether it must be on disk before it is answered."""
    observed: bool = True


@dataclass(frozen=True, eq=False)
class CommitSoon:
    """The same, under a lease, for a sender who does not wait. If it fails, the task is restarted."""

    run: RunFeed
    change: Change


@dataclass(frozen=True, eq=False)
class Read(Question[T]):
    """Look at the board, after every earlier message has been committed. The answer must not share its state."""

    run: RunFeed
    look: Callable[[Board], T]


@dataclass(frozen=True, eq=False)
class CatchUp(Question[None]):
    """Read what other processes have written."""

    run: RunFeed


WriterMessage = Commit[Any] | CommitSoon | Read[Any] | CatchUp


class JournalWriter:
    """Owns the board of each run that is open in this process."""

    def __init__(self, mailbox: Mailbox[WriterMessage], journal: JournalConnection, observers: Observers) -> None:
        self._mailbox = mailbox
        self._journal = journal
        self._observers = observers
        self._states: WeakKeyDictionary[RunFeed, RunState] = WeakKeyDictionary()
        self._pending: dict[RunFeed, list[WriterMessage]] = defaultdict(list)
        self._behind: set[RunFeed] = set()
        """Runs whose messages wait until their boards have been read."""
        self._skew = 0.0
        """The journal's clock less this machine's."""
        self._lost = 0

    async def run(self) -> None:
        while True:
            await self._gather()
            if self._behind:
                await self._catch_up()
            await self._commit()
            self._answer_reads()

    def fail_pending(self, failure: BaseException) -> None:
        for feed in list(self._pending):
            self._fail(feed, failure)

    async def _gather(self) -> None:
        if self._pending:
            await asyncio.sleep(0)
        taken = [] if self._pending else [await self._mailbox.receive()]
        taken += self._mailbox.receive_waiting()
        for _ in range(GATHERING):
            if len(taken) < MAILBOX and all(isinstance(message, CommitSoon) for message in taken):
                await asyncio.sleep(0)
                taken += self._mailbox.receive_waiting()
        for message in taken:
            feed = message.run
            self._pending[feed].append(message)
            if feed.failure:
                self._fail(feed, feed.failure)
            elif isinstance(message, CatchUp):
                self._behind.add(feed)

    async def _catch_up(self) -> None:
        heads = await self._journal.heads([feed.key.id for feed in self._behind])
        for feed in list(self._behind):
            state, head = self._state(feed), heads.get(feed.key.id, Head())
            if error := refusal(feed.key.id, state.head, head):
                self._fail(feed, error)
                continue
            if not state.board.seq and head.seq > snapshots.EVERY:
                await self._start_from_snapshot(feed, state, head)
            try:
                if state.board.seq < head.seq:
                    await read_page(self._journal, state, head)
            except UnreadableRun as error:
                self._fail(feed, error)
                continue
            if state.board.seq >= head.seq:
                self._behind.remove(feed)
                publish(feed, state)

    async def _start_from_snapshot(self, feed: RunFeed, state: RunState, head: Head) -> None:
        stored = await self._journal.snapshot(RunKey(feed.key.id, head.nonce))
        if stored and (found := snapshots.unpack(stored)):
            state.board, state.head, state.snapshot_seq = found.board, head, found.board.seq
            feed.memos = found.memos | feed.memos

    async def _commit(self) -> None:
        batch: dict[str, tuple[RunFeed, list[Commit[Any] | CommitSoon]]] = {}
        for feed, messages in self._pending.items():
            if feed not in self._behind and (writes := [m for m in messages if isinstance(m, Commit | CommitSoon)]):
                batch.setdefault(feed.key.id, (feed, writes))
        if not batch:
            return
        decided: dict[RunFeed, tuple[Transaction, list[Committed[Any] | Exception], bool]] = {}

        def decide(run_id: str, head: Head, missed: Sequence[Record], now: float) -> Append | None:
            feed, writes = batch[run_id]
            self._skew = now - time.time()
            if (made := self._decide(feed, writes, head, missed, now)) is None:
                return None
            wanted = all(isinstance(write, CommitSoon) or write.observed for write in writes)
            observed = self._observers.have_room_for(run_id) if self._observers.exist else wanted
            decided[feed] = *made, observed
            return made[0].append(feed, observed)

        known = {run_id: self._state(feed).head for run_id, (feed, _) in batch.items()}
        durable = any(isinstance(write, Commit) and write.durable for _, writes in batch.values() for write in writes)
        try:
            refused = await self._journal.append(known, decide, durable)
        except CommitLost:
            if (lost := self._lost + 1) == LOST_COMMITS:
                raise
            self._lost = lost
            for feed, _ in batch.values():
                self._read_anew(feed)
            return
        self._lost = 0
        for run_id, error in refused.items():
            self._fail(batch[run_id][0], error)
        for feed, (transaction, outcomes, observed) in decided.items():
            transaction.keep_memos(feed)
            if observed:
                self._observers.tell(feed.key.id, transaction.records)
            elif self._observers.exist:
                self._observers.leave_behind(feed.key.id)
            publish(feed, self._state(feed))
            self._pending[feed] = [m for m in self._pending[feed] if not isinstance(m, Commit | CommitSoon)]
            for write, outcome in zip(batch[feed.key.id][1], outcomes, strict=True):
                if isinstance(write, Commit):
                    write.fail(outcome) if isinstance(outcome, Exception) else write.answer(outcome)

    def _decide(
        self, feed: RunFeed, writes: list[Commit[Any] | CommitSoon], head: Head, missed: Sequence[Record], now: float
    ) -> tuple[Transaction, list[Committed[Any] | Exception]] | None:
        """Inside the transaction: fold in what others wrote, then make each decision on the result."""
        state, outcomes = self._state(feed), []
        try:
            state.fold_stored(missed)
            if state.board.seq != head.seq:
                raise damaged(feed.key.id, f"its events after number {state.board.seq} are missing")
        except UnreadableRun as error:
            self._fail(feed, error)
            return None
        transaction = Transaction(state, now)
        for write in writes:
            try:
                outcome = transaction.carry_out(write.change)
                if (
                    isinstance(write, CommitSoon)
                    and isinstance(outcome, Exception)
                    and not isinstance(outcome, LeaseEnded)
                ):
                    raise Spoiled from outcome
            except Spoiled as spoiled:
                self._discard(write, spoiled.__cause__ or spoiled)
                return None
            outcomes.append(outcome)
        return transaction, outcomes

    def _discard(self, write: Commit[Any] | CommitSoon, error: BaseException) -> None:
        """Drop a write that failed half way. The run's other writes are tried again, on a board that is read anew."""
        pending = self._pending[write.run]
        place = pending.index(write)
        if isinstance(write, Commit):
            write.fail(error)
            del pending[place]
        elif lease := write.change.lease:
            detail = f"An event could not be stored: {type(error).__name__}"
            warn("event not stored", error=describe(error)[:200], run=write.run.key.id, task=lease.task_id)
            restart = Change(lambda board: tasks.hand_back(board, board.tasks[lease.task_id], "crashed", detail), lease)
            pending[place] = CommitSoon(write.run, restart)
        self._read_anew(write.run)

    def _read_anew(self, feed: RunFeed) -> None:
        self._state(feed).board = Board(feed.key.id)
        self._behind.add(feed)

    def _answer_reads(self) -> None:
        for feed in [feed for feed in self._pending if feed not in self._behind]:
            if any(isinstance(message, Commit | CommitSoon) for message in self._pending[feed]):
                continue
            board = self._state(feed).board
            board.now = time.time() + self._skew
            for message in self._pending.pop(feed):
                if isinstance(message, CatchUp):
                    message.answer(None)
                elif isinstance(message, Read):
                    try:
                        message.answer(message.look(board))
                    except Exception as error:
                        message.fail(error)

    def _fail(self, feed: RunFeed, failure: BaseException) -> None:
        feed.fail(failure)
        self._behind.discard(feed)
        for message in self._pending.pop(feed, ()):
            if isinstance(message, Question):
                message.fail(failure)

    def _state(self, feed: RunFeed) -> RunState:
        if (state := self._states.get(feed)) is None:
            state = self._states[feed] = RunState(Board(feed.key.id))
        return state


async def read_page(journal: JournalConnection, state: RunState, head: Head) -> bool:
    """Fold the next page of a run's events. Returns False if there is none because the run has just been deleted."""
    run_id, state.head = state.board.run_id, head
    page = await journal.scan(RunKey(run_id, head.nonce), state.board.seq, PAGE)
    state.fold_stored(page)
    if not page and (await journal.heads([run_id])).get(run_id) == head:
        raise damaged(run_id, f"its events after number {state.board.seq} are missing")
    return bool(page)
