"""The runs that a process has open, and those that it had open last."""

from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial

from callboard.actors.mailbox import Mailbox
from callboard.actors.process import successors
from callboard.actors.process.feed import RunFeed
from callboard.actors.process.run_journal import RunJournal
from callboard.actors.process.writer import WriterMessage
from callboard.core.board import mail, runs
from callboard.core.board.state import Board
from callboard.core.ports.journal import UNENDED, JournalConnection, Listing
from callboard.core.redaction import Redactor
from callboard.errors import Refusal, RunConflict, RunNotFound, UnreadableRun
from callboard.messages import events as ev

RECENT = 64
"""Runs whose boards are kept after use, so that the next follow-up, decision or task reads only what is new."""
WORTH_KEEPING = 20
"""A run with fewer events is read again as quickly."""


class OpenRuns:
    """The writer keeps a run's board for as long as the run's feed is kept here."""

    def __init__(self, writer: Mailbox[WriterMessage], store: JournalConnection, redactor: Redactor) -> None:
        self._new = partial(RunJournal, writer=writer, store=store, redactor=redactor)
        self._store = store
        self._open: dict[str, RunJournal] = {}
        self._users: Counter[RunJournal] = Counter()
        self._recent: dict[str, RunJournal] = {}

    @property
    def in_use(self) -> Collection[RunJournal]:
        return list(self._users)

    @asynccontextmanager
    async def open(self, run_id: str) -> AsyncIterator[RunJournal]:
        """A run that is up to date. One that does not exist has no events."""
        if known := self._open.get(run_id) or self._recent.get(run_id):
            with self.keep(known):
                with suppress(RunNotFound, UnreadableRun):
                    await known.catch_up()
                if not known.feed.failure:
                    yield known
                    return
        # What was known may be of a run that has been deleted, and whose id has been used again.
        run = self._open.get(run_id)
        with self.keep(run if run and not run.feed.failure else self._new(RunFeed(run_id))) as run:
            await run.catch_up()
            yield run

    @contextmanager
    def keep(self, run: RunJournal) -> Iterator[RunJournal]:
        self._users[run] += 1
        self._open[run.id] = run
        self._recent.pop(run.id, None)
        try:
            yield run
        finally:
            self._users[run] -= 1
            if not self._users[run]:
                self._let_go(run)

    def forget(self, run_ids: Collection[str]) -> None:
        """These runs have been deleted."""
        for run_id in run_ids:
            if run := self._open.get(run_id) or self._recent.pop(run_id, None):
                run.feed.fail(RunNotFound(f"Run '{run_id}' has been deleted."))

    async def broadcast(
        self,
        team: str | None,
        text: str,
        key: str,
        sender: str,
        skip: str = "",
        screened_by: tuple[str, ...] = (),
        untrusted: tuple[str, ...] = (),
    ) -> list[str]:
        """Mail every run of the team that has not ended. Returns those that have the mail."""
        reached = []
        for run_id in [summary.id for summary in await self._store.runs(Listing(team, UNENDED)) if summary.id != skip]:
            with suppress(Refusal, RunConflict, RunNotFound, UnreadableRun):
                async with self.open(run_id) as run:
                    if run.feed.seq:
                        send = partial(
                            mail.send, to="pool", key=key, sender=sender, screened_by=screened_by, untrusted=untrusted
                        )
                        await run.commit_from_outside(partial(send, text=await run.without_secrets(text)))
                        reached.append(run_id)
        return reached

    async def start_successor(self, run: RunJournal, nonce: str) -> None:
        """Make the run in which a workflow goes on, unless that has been done. Once this one has ended, it has."""

        def look(board: Board) -> tuple[str, ev.RunStarted, list[ev.SignalSent]] | None:
            return (
                (board.successor.next_id, *runs.successor_start(board, nonce))
                if board.successor and not board.ended
                else None
            )

        if found := await run.read(look):
            async with self.open(found[0]) as successor:
                await successor.commit(partial(runs.begin_successor, start=found[1], signals=found[2]))
            await successors.note(self._store, found[0])

    def _let_go(self, run: RunJournal) -> None:
        del self._users[run]
        if self._open.get(run.id) is run:
            del self._open[run.id]
            run.feed.is_streamed = False
            if run.feed.seq >= WORTH_KEEPING and not run.feed.failure:
                self._recent[run.id] = run
                if len(self._recent) > RECENT:
                    del self._recent[next(iter(self._recent))]
