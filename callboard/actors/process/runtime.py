"""All of a team's actors in one event loop, with the journal connection, clients and servers that they share."""

import asyncio
import os
import platform
import secrets
import time
from collections.abc import Callable, Collection
from contextlib import AsyncExitStack, suppress

import anyio
from anyio.abc import TaskGroup

from callboard.actors.mailbox import Mailbox
from callboard.actors.process import drafts, writer
from callboard.actors.process.heartbeat import Heartbeat, gone
from callboard.actors.process.observers import Observers
from callboard.actors.process.open_runs import OpenRuns
from callboard.actors.process.run_journal import RunJournal
from callboard.actors.process.services import Services
from callboard.actors.process.writer import JournalWriter, WriterMessage
from callboard.actors.run.coordinator import Coordinator, Suspend, Terms
from callboard.actors.team_spec import TeamSpec
from callboard.core.board.schedule import Gone
from callboard.core.ports.journal import AgentPoolStore, Head, JournalConnection
from callboard.core.tools.contract import Tool, ToolSource
from callboard.errors import JournalError, RunNotFound, RunSuspended, UnreadableRun, first_error
from callboard.messages.results import WorkerInfo


class Runtime:
    """Starts and stops the actors. It lives in a task of its own, so callers hold no cancel scope of ours."""

    journal: JournalConnection
    runs: OpenRuns
    observers: Observers
    heartbeat: Heartbeat
    services: Services
    _group: TaskGroup

    def __init__(self, team: TeamSpec, store: AgentPoolStore) -> None:
        self.team = team
        self.id = f"{os.getpid()}-{secrets.token_hex(4)}"
        self.failure: BaseException | None = None
        self.closing = asyncio.Event()
        self.coordinators: dict[str, Coordinator] = {}
        self.on_change: Callable[[], None] | None = None
        """Set by a pool's worker. It is called when another process has written to the journal."""
        self._store = store
        self._sourced: dict[ToolSource, list[Tool]] = {}
        self._children: set[asyncio.Task[None]] = set()
        self._ready = asyncio.Event()
        self._equipped: asyncio.Future[BaseException | None] | None = None
        self._task = asyncio.create_task(self._live(), name=f"callboard {team.name}")

    async def ready(self) -> None:
        await self._ready.wait()
        self.check()

    def check(self) -> None:
        if self.failure:
            raise self.failure

    def fail(self, failure: BaseException) -> None:
        """Stop every actor in this process. Nothing is written, so all its runs can be resumed."""
        self.failure = self.failure or failure
        self.closing.set()
        self._ready.set()

    async def close(self) -> None:
        self.fail(RunSuspended("The team was closed. Its unfinished runs can be resumed."))
        await asyncio.wait([self._task])

    async def equip(self, roles: Collection[str] = ()) -> None:
        """Open what only executing needs: the clients and servers of these members, or of all, and the heartbeat."""
        self.check()
        if self._equipped is None:
            self._equipped = asyncio.Future()
            self._group.start_soon(self._hold_equipment, roles, self._equipped)
        # The opening goes on for other callers if this one is cancelled.
        if error := await asyncio.shield(self._equipped):
            raise error

    async def gone(self, workers: Collection[str]) -> Gone:
        return await gone(self.journal, set(workers) - {self.id})

    def coordinate(self, run: RunJournal, terms: Terms) -> Coordinator:
        """The run's coordinator in this process. Its tools, hooks and models get this caller's context variables."""
        self.check()
        if run.id not in self.coordinators or self.coordinators[run.id].run is not run:
            coordinator = self.coordinators[run.id] = Coordinator(self.services, run, terms)
            held = AsyncExitStack()
            held.enter_context(self.runs.keep(run))
            self._children.add(task := asyncio.create_task(self._watch_over(coordinator, held)))
            task.add_done_callback(self._children.discard)
        return self.coordinators[run.id]

    async def suspend(self, coordinators: Collection[Coordinator]) -> None:
        for coordinator in (chosen := list(coordinators)):
            coordinator.mailbox.nudge(Suspend())
        with anyio.CancelScope(shield=True):
            for coordinator in chosen:
                await coordinator.done.wait()

    async def _watch_over(self, coordinator: Coordinator, held: AsyncExitStack) -> None:
        async with held:
            try:
                await coordinator.work()
            finally:
                if self.coordinators.get(coordinator.run.id) is coordinator:
                    del self.coordinators[coordinator.run.id]
                coordinator.finish(self.failure or RunSuspended("The event loop is closing. The run can be resumed."))
        if isinstance(coordinator.outcome, JournalError) and not isinstance(coordinator.outcome, UnreadableRun):
            self.fail(coordinator.outcome)

    async def _live(self) -> None:
        try:
            async with self._store.connect() as self.journal:
                await self._serve()
        except Exception as error:
            self.fail(error)
        finally:
            self.fail(RunSuspended("The event loop is closing. The team's unfinished runs can be resumed."))
            if hasattr(self, "services"):
                await self.services.kept.close_all()

    async def _serve(self) -> None:
        team, journal, mailbox = self.team, self.journal, Mailbox[WriterMessage](writer.MAILBOX)
        info = WorkerInfo(
            id=self.id,
            team=team.name,
            host=platform.node(),
            pid=os.getpid(),
            agents=team.roles,
            guards=team.restrictions.guards,
            started=time.time(),
        )
        self.runs, self.observers = OpenRuns(mailbox, journal, team.redactor), Observers(team, journal)
        self.heartbeat = Heartbeat(journal, self.runs, info, team.lease)
        self.services = Services(team, self.id, self.runs, self._sourced)
        journal_writer = JournalWriter(mailbox, journal, self.observers)
        try:
            async with anyio.create_task_group() as self._group:
                for work in (journal_writer.run, self._follow_journal, self.observers.run, self.observers.catch_up):
                    self._group.start_soon(self._or_fail, work)
                self._ready.set()
                await self.closing.wait()
                await self._stop_runs(mailbox, journal_writer)
                await self.services.parking.close()
                await self.observers.flush()
                self._group.cancel_scope.cancel()
        finally:
            self.fail(RunSuspended("The event loop is closing. The team's unfinished runs can be resumed."))
            await self._stop_runs(mailbox, journal_writer)
            # Closing the journal tells other processes that our calls are dead, which is untrue of a thread.
            if self.services.unfinished_effects and isinstance(self.failure, JournalError):
                journal.linger()

    async def _stop_runs(self, mailbox: Mailbox[WriterMessage], journal_writer: JournalWriter) -> None:
        assert self.failure is not None
        mailbox.close(self.failure)
        journal_writer.fail_pending(self.failure)
        for run in self.runs.in_use:
            run.feed.fail(self.failure)
        for coordinator in self.coordinators.values():
            coordinator.mailbox.nudge(Suspend())
        if self._children:
            await asyncio.wait(self._children)

    async def _or_fail(self, work: Callable[..., object], *arguments: object) -> None:
        try:
            await work(*arguments)  # type: ignore[misc]
        except Exception as error:
            self.fail(first_error(error))

    async def _follow_journal(self) -> None:
        """Catch up with what other processes write."""
        while True:
            await self.journal.changed()
            began, runs = time.thread_time(), self.runs.in_use
            await self.observers.collect(None if self.on_change else list(self.coordinators))
            if self.on_change:
                self.on_change()
            heads = await self.journal.heads([run.id for run in runs]) if runs else {}
            spent = time.thread_time() - began
            async with anyio.create_task_group() as group:
                for run in runs:
                    if heads.get(run.id, Head())[:2] != (run.feed.key.nonce, run.feed.seq) and not run.feed.failure:
                        group.start_soon(_catch_up, run)
            await anyio.sleep(min(0.25, 4 * spent))  # Many open runs make a look costly.

    async def _hold_equipment(self, roles: Collection[str], equipped: asyncio.Future[BaseException | None]) -> None:
        """Entered and left in this one task, as MCP sessions require."""
        agents = [agent for path, agent in self.team.agents.items() if not roles or path[0] in roles]
        items = list(dict.fromkeys(item for agent in agents for item in agent.tools))
        with anyio.CancelScope() as scope:
            async with AsyncExitStack() as stack:
                try:
                    for client in {id(m.client): m.client for agent in agents for m in agent.models()}.values():
                        await stack.enter_async_context(client)
                    for source in [item for item in items if isinstance(item, ToolSource)]:
                        self._sourced[source] = list(await stack.enter_async_context(source.connect()))
                    self.team.check_rules(self._sourced)
                    await self.heartbeat.beat()
                except BaseException as error:
                    self._equipped = None  # The next caller tries again.
                    equipped.set_result(error if isinstance(error, Exception) else self.failure or RunSuspended())
                    if isinstance(error, Exception):
                        return
                    raise
                scope.shield = True
                self._group.start_soon(self._or_fail, self.heartbeat.run, self._is_in_pool)
                sharing = self.journal, lambda: self.runs.in_use, self.services.draft_begun, self.id
                self._group.start_soon(self._or_fail, drafts.share, *sharing)
                equipped.set_result(None)
                await self.closing.wait()
                if self._children:
                    await asyncio.wait(self._children)

    def _is_in_pool(self) -> bool:
        return self.on_change is not None or any(each.is_pooled for each in self.coordinators.values())


async def _catch_up(run: RunJournal) -> None:
    with suppress(RunNotFound, UnreadableRun):  # The run's users hear of that from its feed.
        await run.catch_up()
