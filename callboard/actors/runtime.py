"""All of a team's actors in one event loop, with the journal connection and clients that they share."""

import asyncio
import os
import secrets
import time
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import copy_context
from functools import partial

import anyio
from anyio.abc import TaskGroup, TaskStatus

from callboard.actors.actor import Crew, Leaving, see_off
from callboard.actors.cast import Cast
from callboard.actors.coordinator import Coordinator, Suspend
from callboard.actors.open_run import OpenRun
from callboard.actors.presence import Presence
from callboard.actors.shift import Shift
from callboard.actors.writer import Commit, JournalWriter
from callboard.core.board import mail
from callboard.core.board.schedule import Claimant
from callboard.core.board.state import Board, Decide, Events
from callboard.core.ports.journal import AgentPoolStore, JournalConnection
from callboard.core.tools.contract import Tool, ToolSource
from callboard.errors import Refusal, RunConflict, RunSuspended, describe
from callboard.log import warn
from callboard.messages import events as ev

ACTIVE = ("queued", "running")
UNENDED = (*ACTIVE, "waiting")
LONG = 2000
"""The events of a run that takes noticeable time to fold."""
RECENT = 8
"""Long runs whose boards are kept after use, so that deciding request after request does not fold them anew."""


class Runtime:
    """Lives in a task of its own, so callers hold no cancel scope of ours and see no `ExceptionGroup`."""

    journal: JournalConnection
    writer: JournalWriter
    _group: TaskGroup

    def __init__(self, cast: Cast, store: AgentPoolStore) -> None:
        self.cast = cast
        self.id = f"{os.getpid()}-{secrets.token_hex(4)}"
        self.users = 0
        self.failure: BaseException | None = None
        self.closing = asyncio.Event()
        self.runs: dict[str, OpenRun] = {}
        self.coordinators: dict[str, Coordinator] = {}
        self.sourced: dict[ToolSource, Sequence[Tool]] = {}
        self.shift: Shift | None = None
        """Set while this process is a pool's worker."""
        self.presence = Presence(self)
        self.leaving: Leaving = {}
        self.news = asyncio.Event()
        """For the one task that serves a pool: the journal or our load has changed."""
        self._store = store
        self._recent: dict[str, OpenRun] = {}
        self._ready = asyncio.Event()
        self._equipping = asyncio.Lock()
        self._equipped = False
        self._task = asyncio.create_task(self._live(), name=f"callboard {cast.name}")

    async def ready(self) -> None:
        await self._ready.wait()
        self.check()

    def check(self) -> None:
        if self.failure:
            raise self.failure

    def fail(self, failure: BaseException) -> None:
        """Stop every actor in this process. The journal is untouched, so all runs stay resumable."""
        if self.failure is None:
            self.failure = failure
            if self._ready.is_set():
                self.writer.stop(failure)
            for coordinator in list(self.coordinators.values()):
                coordinator.finish(failure)
            for run in self.runs.values():
                run.wake()
        for event in (self.closing, self._ready, self.news):
            event.set()

    async def suspend(self, coordinators: Collection[Coordinator]) -> None:
        for coordinator in (chosen := list(coordinators)):
            coordinator.tell(Suspend(), reserved=True)
        with anyio.CancelScope(shield=True):
            for coordinator in chosen:
                await coordinator.done.wait()

    async def close(self) -> None:
        self.closing.set()
        await asyncio.wait([self._task])

    @asynccontextmanager
    async def open(self, run_id: str) -> AsyncIterator[OpenRun]:
        """A run with its board brought up to date. One that does not exist has an empty board."""
        kept = self._recent.pop(run_id, None)
        if kept and await self.journal.read(run_id, 0, 1) != [kept.board.start]:
            kept = None  # It has been deleted since.
        run = self.runs.get(run_id) or self.runs.setdefault(run_id, kept or OpenRun(run_id))
        run.users += 1
        try:
            await self.writer.ask(Commit(run, None))
            yield run
        finally:
            self._let_go(run)

    async def equip(self) -> None:
        """Open what only executing needs: the clients, the tool sources and this worker's lease."""
        self.check()
        if not self._equipped:
            async with self._equipping:
                self.check()
                if not self._equipped and (error := await self._group.start(self._hold_equipment)):
                    raise error
                self._equipped = True

    def coordinate(self, run: OpenRun) -> Coordinator:
        """The run's coordinator in this process, which starts working at the next commit.

        The run's tools, hooks and models get the context variables of the caller that made it.
        """
        if run.id not in self.coordinators:
            cast = self.cast
            roles = self.shift.service.roles if self.shift and self.shift.service.roles else cast.roles
            me = Claimant(self.id, roles, cast.concurrency, cast.limits)
            run.users += 1
            self.coordinators[run.id] = Coordinator(self, copy_context(), run, me)
        return self.coordinators[run.id]

    def forget(self, coordinator: Coordinator) -> None:
        del self.coordinators[coordinator.run.id]
        if self.shift:
            self.shift.forget(coordinator.run.id)
        self._let_go(coordinator.run)
        self.news.set()

    async def broadcast(self, text: str, key: str, sender: str, skip: str = "") -> list[str]:
        """Mail every other run of the team that has not ended. Returns those that have it."""
        reached = []
        for summary in await self.journal.runs(self.cast.name or None, UNENDED):
            if summary.id != skip:
                async with self.open(summary.id) as run:
                    with suppress(Refusal, RunConflict):
                        await self.write(run, partial(mail.send, to="pool", text=text, key=key, sender=sender))
                        reached.append(summary.id)
        return reached

    async def relay(self, run: OpenRun, sent: ev.MailSent) -> None:
        def done(board: Board) -> Events:
            if sent.id in board.unrelayed:
                yield ev.MailRelayed(id=sent.id)

        await self.broadcast(sent.text, f"{run.board.start.nonce}-{sent.id}", f"{sent.sender} of run {run.id}", run.id)
        await self.writer.ask(Commit(run, done))

    async def write(self, run: OpenRun, decide: Decide) -> Sequence[ev.StoredEvent]:
        """Commit for a caller outside the run. It is on disk before the caller hears so."""
        events = await self.writer.ask(Commit(run, decide, durable=True))
        self.news.set()
        return events

    async def _live(self) -> None:
        try:
            async with self._store.connect() as self.journal:
                try:
                    await self._serve()
                except* Exception as errors:
                    self.fail(_first(errors))
                # Closing the journal tells other processes that our calls are dead.
                await see_off(self.leaving)
        except Exception as error:
            self.fail(error)
        finally:
            self.fail(RunSuspended("The event loop is closing. The team's unfinished runs can be resumed."))

    async def _serve(self) -> None:
        async with anyio.create_task_group() as self._group:
            observe = self._observe if self.cast.observers else None
            crew = Crew(self.fail, copy_context(), self.leaving)
            self.writer = JournalWriter(crew, self.journal, self._store._instant, observe)
            # In the group, whose cancel waits for a commit under way, as a crew's would not.
            self._group.start_soon(self.writer.serve)
            self._group.start_soon(self._watch)
            self._ready.set()
            try:
                await self.closing.wait()
            finally:
                if not self._group.cancel_scope.cancel_called:
                    self.fail(RunSuspended("The team was closed. Its unfinished runs can be resumed."))
                self.closing.set()
                self._group.cancel_scope.cancel()

    async def _watch(self) -> None:
        """Catch up with what other processes write."""
        while True:
            await self.journal.changed()
            self.news.set()
            began = time.thread_time()
            for run_id, head in (await self.journal.heads(list(self.runs))).items():
                if (run := self.runs.get(run_id)) and head > run.board.seq:
                    self.writer.tell(Commit(run, None))
            await anyio.sleep(min(0.25, (time.thread_time() - began) * 4))  # Many open runs make a look dear.

    async def _hold_equipment(self, task_status: TaskStatus[Exception | None]) -> None:
        """Entered and left in this one task, as MCP sessions require."""
        sources = [item for role in self.cast.every_role for item in role.tools if isinstance(item, ToolSource)]
        with anyio.CancelScope() as scope:
            async with AsyncExitStack() as stack:
                try:
                    for client in self.cast.clients:
                        await stack.enter_async_context(client)
                    for source in dict.fromkeys(sources):
                        self.sourced[source] = await stack.enter_async_context(source.connect())
                    await self.presence.beat()
                except Exception as error:
                    await stack.aclose()
                    task_status.started(error)
                    return
                scope.shield = True
                self._group.start_soon(self.presence.keep_alive)
                task_status.started(None)
                await self.closing.wait()

    def _observe(self, events: Sequence[ev.StoredEvent]) -> None:
        for event in map(self.cast.redactor.model, events):
            for observer in self.cast.observers:
                try:
                    observer(event)
                except Exception as error:
                    warn("observer failed", error=describe(error), run=event.run_id)

    def _let_go(self, run: OpenRun) -> None:
        run.users -= 1
        if not run.users:
            del self.runs[run.id]
            if run.stored > LONG and not run.board.ended:
                self._recent[run.id] = run
                if len(self._recent) > RECENT:
                    del self._recent[next(iter(self._recent))]


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
