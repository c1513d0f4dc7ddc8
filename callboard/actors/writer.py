"""The journal writer: commits all that is waiting in one transaction. It alone is asked and awaited."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from callboard.actors.actor import Actor, Crew
from callboard.actors.open_run import OpenRun
from callboard.core import runs
from callboard.core.board import Board, Decide
from callboard.core.fold import fold
from callboard.core.store import Append, CommitLost, JournalConnection
from callboard.errors import CallboardError, JournalError
from callboard.messages.events import StoredEvent

PAGE = 2000
LOST_COMMITS = 20


class Fenced(Exception):
    """The task is no longer this worker's, so nothing was written."""


@dataclass(slots=True)
class Commit:
    """Append what `decide` yields. Without a decision, only catch up with other writers."""

    run: OpenRun
    decide: Decide | None
    lease: tuple[str, int] | None = None
    durable: bool = False
    answer: asyncio.Future[list[StoredEvent]] | None = None
    events: list[StoredEvent] = field(default_factory=list)
    refusal: Exception | None = None


class JournalWriter(Actor[Commit]):
    def __init__(
        self,
        crew: Crew,
        on_crash: Callable[[Exception], None],
        journal: JournalConnection,
        observe: Callable[[Sequence[StoredEvent]], None] | None,
    ) -> None:
        super().__init__(crew, on_crash)
        self._journal = journal
        self._observe = observe
        self._loop = asyncio.get_running_loop()
        self._waiting: list[Commit] = []
        self._batch: list[Commit] = []
        self._idle: asyncio.Future[None] | None = None
        self._failure: BaseException | None = None
        self.spawn(self._serve)

    def receive(self, message: Commit) -> None:
        self._waiting.append(message)
        if self._idle and not self._idle.done():
            self._idle.set_result(None)

    def ask(
        self, run: OpenRun, decide: Decide | None, lease: tuple[str, int] | None = None, durable: bool = False
    ) -> asyncio.Future[list[StoredEvent]]:
        """The events, once committed. If the asker is cancelled they are committed all the same."""
        if self._failure:
            raise self._failure
        answer: asyncio.Future[list[StoredEvent]] = self._loop.create_future()
        self.mailbox.put(Commit(run, decide, lease, durable, answer))
        return answer

    def stop(self, failure: BaseException) -> None:
        """Fail those who asked, and those who will."""
        self._failure, self.mailbox.closed = failure, True
        for commit in self._batch + self._waiting:
            if commit.answer and not commit.answer.done():
                commit.answer.set_exception(failure)
                commit.answer.exception()  # An asker that is being cancelled will never look.

    async def _serve(self) -> None:
        while True:
            if not self._waiting:
                self._idle = self._loop.create_future()
                await self._idle
            self._batch, self._waiting = self._waiting, []
            by_run: dict[OpenRun, list[Commit]] = {}
            caught_up: set[OpenRun] = set()
            for commit in self._batch:
                if commit.decide:
                    by_run.setdefault(commit.run, []).append(commit)
                elif commit.run not in caught_up:
                    await self._catch_up(commit)
                    if not commit.refusal:
                        caught_up.add(commit.run)
            if by_run:
                await self._commit(by_run)
            for commit in self._batch:
                if commit.answer and not commit.answer.done():
                    if commit.refusal:
                        commit.answer.set_exception(commit.refusal)
                    else:
                        commit.answer.set_result(commit.events)

    async def _catch_up(self, commit: Commit) -> None:
        run = commit.run
        while True:
            try:
                events = await self._journal.read(run.id, run.board.seq, PAGE)
            except JournalError as error:
                if run.on_stirred or not commit.answer:
                    raise
                commit.refusal = error  # One damaged run does not stop the others.
                return
            for event in events:
                fold(run.board, event)
            self._publish(run, events)
            if len(events) < PAGE:
                return
            await asyncio.sleep(0)

    async def _commit(self, by_run: Mapping[OpenRun, list[Commit]]) -> None:
        news: dict[OpenRun, list[StoredEvent]] = {}
        appends: list[Append] = []

        def decide(missed: Mapping[str, Sequence[StoredEvent]], now: float) -> list[Append]:
            for run, commits in by_run.items():
                board, theirs = run.board, missed.get(run.id, ())
                for event in theirs:
                    fold(board, event)
                board.now, run.clock_offset = max(board.now, now), now - time.time()
                before = (board.status, board.pooled) if board.seq else None
                ours = [event for commit in commits for event in _decide(board, commit)]
                if board.stirred and run.schedule:
                    _apply(board, run.schedule(board), ours)
                news[run] = [*theirs, *ours]
                if ours:
                    moved = board.stirred and before != (board.status, board.pooled)
                    appends.append(Append(run.id, ours, runs.summary(board) if moved else None))
            return appends

        durable = any(commit.durable for commit in self._batch)
        for left in reversed(range(LOST_COMMITS)):
            try:
                await self._journal.append({run.id: run.board.seq for run in by_run}, decide, durable)
                break
            except CommitLost:
                if not left:
                    raise
                await self._rebuild(news)
                news.clear()
                appends.clear()
        if self._observe:
            for append in appends:
                self._observe(append.events)
        for run, events in news.items():
            self._publish(run, events)

    async def _rebuild(self, touched: Iterable[OpenRun]) -> None:
        """These boards have folded events that were never stored."""
        for run in touched:
            board = Board(run.id)
            for after in range(0, run.stored, PAGE):
                for event in await self._journal.read(run.id, after, min(PAGE, run.stored - after)):
                    fold(board, event)
            run.board = board

    def _publish(self, run: OpenRun, events: Sequence[StoredEvent]) -> None:
        run.stored = run.board.seq
        if run.board.stirred:
            run.board.stirred = False
            if run.on_stirred:
                run.on_stirred(events)
        if events:
            run.wake()


def _decide(board: Board, commit: Commit) -> list[StoredEvent]:
    assert commit.decide is not None
    commit.events, commit.refusal = [], None
    if commit.lease:
        task = board.running.get(commit.lease[0])
        if task is None or task.epoch != commit.lease[1]:
            commit.refusal = Fenced()
            return []
    try:
        _apply(board, commit.decide(board), commit.events)
    except CallboardError as refusal:
        if commit.events:
            raise
        commit.refusal = refusal
    return commit.events


def _apply(board: Board, events: Iterable[StoredEvent], into: list[StoredEvent]) -> None:
    for event in events:
        # No one else has seen the event yet, so this is the last step of making it.
        fields = event.__dict__
        fields["run_id"], fields["seq"], fields["time"] = board.run_id, board.seq + 1, board.now
        fold(board, event)
        if task := board.tasks.get(event.task_id):
            fields["agent"] = task.agent or ""
            if task.kind == "subagent" and task.creator:
                fields["parent"] = task.creator.id
        into.append(event)
