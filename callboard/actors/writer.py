"""The journal writer: commits all that is waiting in one transaction. It alone is asked and awaited."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from callboard.actors.actor import Actor, Crew
from callboard.actors.open_run import UNREAD, OpenRun
from callboard.core.board import runs
from callboard.core.board.fold import fold
from callboard.core.board.state import Board, Decide
from callboard.core.ports.journal import Append, CommitLost, JournalConnection
from callboard.errors import CallboardError, JournalError
from callboard.messages.events import StoredEvent

PAGE = 200
"""Events read at a time, with a turn of the event loop between pages."""
LOST_COMMITS = 20
MOST_OPENED = 32
"""Runs that are opened in one turn of the event loop, so that a burst of new ones does not stall those under way."""

Fence = tuple[str, int]
"""A task's id and the epoch of its lease."""
Outcome = Sequence[StoredEvent] | BaseException


class Fenced(Exception):
    """The task is no longer this worker's, so nothing was written."""


@dataclass(slots=True, eq=False, repr=False)
class Commit:
    """Append `notes` and then what `decide` yields. Without a decision, only catch up with other writers."""

    run: OpenRun
    decide: Decide | None
    fence: Fence | None = None
    notes: Sequence[StoredEvent] = ()
    durable: bool = False
    answer: asyncio.Future[Outcome] | None = None
    outcome: Outcome = ()


class JournalWriter(Actor[Commit]):
    def __init__(
        self,
        crew: Crew,
        journal: JournalConnection,
        instant: bool,
        observe: Callable[[Sequence[StoredEvent]], None] | None,
    ) -> None:
        super().__init__(crew)
        self._journal = journal
        self._instant = instant
        self._observe = observe
        self._loop = asyncio.get_running_loop()
        self._waiting: dict[OpenRun, list[Commit]] = {}
        self._behind: dict[OpenRun, list[Commit]] = {}
        self._durable = False
        self._batch: dict[OpenRun, list[Commit]] = {}
        self._reading: dict[OpenRun, list[Commit]] = {}
        self._news: list[tuple[OpenRun, Sequence[StoredEvent], list[StoredEvent]]] = []
        """For each run of the transaction, others' events and ours."""
        self._idle: asyncio.Future[None] | None = None
        self._failure: BaseException | None = None

    def receive(self, message: Commit) -> None:
        (self._waiting if message.decide else self._behind).setdefault(message.run, []).append(message)
        self._durable |= message.durable
        if idle := self._idle:
            self._idle = None
            if not idle.done():
                idle.set_result(None)

    async def ask(self, commit: Commit, hurry: bool = False) -> Sequence[StoredEvent]:
        """The decision's events, once committed. If the asker is cancelled they are committed all the same.

        Only for an asker in a `hurry` may this return without giving the event loop a turn.
        """
        if self._failure:
            raise self._failure
        if hurry and self._instant and not commit.run.streamed and len(commit.run.board.running) == 1:
            # Nothing can cut this commit short, and neither a teammate nor a stream is owed a turn of the event
            # loop. So it is made on the asker's stack.
            self._waiting.setdefault(commit.run, []).append(commit)
            try:
                await self._commit()
            except BaseException as error:
                self.crew.crash(error)
                raise
            outcome = commit.outcome
        else:
            commit.answer = self._loop.create_future()
            self.tell(commit)
            outcome = await commit.answer
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    async def serve(self) -> None:
        try:
            while True:
                if self._behind:
                    await self._open_some()
                if self._waiting:
                    await self._commit()
                if self._behind:
                    await asyncio.sleep(0)
                elif not self._waiting:
                    self._idle = idle = self._loop.create_future()
                    await idle
        except Exception as error:
            self.crew.crash(error)

    def stop(self, failure: BaseException) -> None:
        """Fail those who asked, and those who will."""
        self._failure = failure
        self.crew.stop()
        for asked in (self._batch, self._reading, self._waiting, self._behind):
            for commits in asked.values():
                _answer(commits, failure)
        self._waiting, self._behind = {}, {}

    async def board_at(self, run_id: str, seq: int) -> Board:
        board = Board(run_id)
        for after in range(0, seq, PAGE):
            for event in await self._journal.scan(run_id, after, min(PAGE, seq - after)):
                fold(board, event)
        return board

    async def _open_some(self) -> None:
        self._reading = {run: self._behind.pop(run) for run in list(islice(self._behind, MOST_OPENED))}
        for run, commits in self._reading.items():
            await self._catch_up(run, commits)
        self._reading = {}

    async def _catch_up(self, run: OpenRun, commits: list[Commit]) -> None:
        if run.board is UNREAD:
            run.board = Board(run.id)
        while True:
            after, followed, failure = run.board.seq, [], None
            try:
                for event in await self._journal.scan(run.id, after, PAGE):
                    fold(run.board, event)
                    if run.follower:
                        followed.append(event)
            except JournalError as error:
                if run.follower or not all(commit.answer for commit in commits):
                    raise
                failure = error  # One damaged run does not stop the others.
            run.publish(followed)
            if failure or run.board.seq < after + PAGE:
                return _answer(commits, failure)
            await asyncio.sleep(0)

    async def _commit(self) -> None:
        batch = self._batch = self._waiting
        self._waiting, self._news = {}, []
        durable, self._durable, lost = self._durable, False, 0
        while True:
            try:
                await self._journal.append({run.id: run.board.seq for run in batch}, self._decide, durable)
                break
            except CommitLost:
                if (lost := lost + 1) == LOST_COMMITS:
                    raise
                while self._news:  # These boards have folded events that were never stored.
                    run = self._news.pop()[0]
                    run.board = await self.board_at(run.id, run.stored)
        for run, theirs, ours in self._news:
            if ours and self._observe:
                self._observe(ours)
            run.publish([*theirs, *ours] if theirs else ours)
            _answer(batch[run])
        self._batch = {}

    def _decide(self, missed: Mapping[str, Sequence[StoredEvent]], now: float) -> list[Append]:
        """Inside the transaction: fold in what others wrote, then make each decision on the result."""
        appends = []
        for run, commits in self._batch.items():
            board, theirs = run.board, missed.get(run.id, ())
            ours: list[StoredEvent] = []
            self._news.append((run, theirs, ours))
            for event in theirs:
                fold(board, event)
            if now > board.now:
                board.now = now
            listed = board.status if board.seq else None, board.pooled
            for commit in commits:
                _carry_out(board, commit, ours)
            summary = None
            if board.stirred:
                run.clock_offset = now - time.time()
                if run.follower:
                    _apply(board, run.follower.schedule(board), ours)
                if board.seq and (board.status, board.pooled) != listed:
                    summary = runs.summary(board)
            if ours:
                appends.append(Append(run.id, ours, summary))
        return appends


def _carry_out(board: Board, commit: Commit, into: list[StoredEvent]) -> None:
    if fence := commit.fence:
        task = board.running.get(fence[0])
        if task is None or task.epoch != fence[1]:
            commit.outcome = Fenced()
            return
    assert commit.decide is not None
    if commit.notes:
        _apply(board, commit.notes, into)
    before = len(into)
    try:
        _apply(board, commit.decide(board), into)
        commit.outcome = into[before:]
    except CallboardError as refusal:
        if len(into) > before:
            raise
        commit.outcome = refusal


def _apply(board: Board, events: Iterable[StoredEvent], into: list[StoredEvent]) -> None:
    for event in events:
        # No one else has seen the event yet, so this is the last step of making it.
        fields = event.__dict__
        fields["run_id"], fields["seq"], fields["time"] = board.run_id, board.seq + 1, board.now
        if task := fold(board, event):
            fields["agent"] = task.agent or ""
            if task.parent:
                fields["parent"] = task.parent.id
        into.append(event)


def _answer(commits: Iterable[Commit], failure: BaseException | None = None) -> None:
    for commit in commits:
        if commit.answer and not commit.answer.done():
            commit.answer.set_result(failure or commit.outcome)
