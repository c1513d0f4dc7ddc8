"""All of a team's actors in one event loop, with the journal connection and clients that they share."""

import asyncio
import os
import platform
import secrets
import time
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import Context
from dataclasses import dataclass
from functools import partial

import anyio
from anyio.abc import TaskGroup, TaskStatus

from callboard.actors.actor import Crew
from callboard.actors.cast import Cast
from callboard.actors.coordinator import Coordinator, Look, ReapWorkers, Suspend
from callboard.actors.log import warn
from callboard.actors.open_run import OpenRun
from callboard.actors.writer import PAGE, Commit, JournalWriter
from callboard.core import mail, schedule
from callboard.core.board import Board, Decide, Events
from callboard.core.schedule import Claimant
from callboard.core.store import AgentPoolStore, JournalConnection
from callboard.core.tool import Tool, ToolSource
from callboard.errors import Refusal, RunConflict, RunSuspended, describe
from callboard.messages import events as ev
from callboard.messages.results import WorkerInfo

ACTIVE = ("queued", "running")
UNENDED = (*ACTIVE, "waiting")
LOOK_FOR_DEAD = 1.0
RECENT = 8
"""Long runs whose boards are kept after use, so that deciding request after request does not fold them anew."""
BUSY = 0.5
"""The part of a core above which a worker counts as busy."""
SUSPENSION_GRACE = 2.0
"""Seconds that a suspension gives effects in flight, which would otherwise be left in doubt."""


@dataclass(frozen=True)
class Service:
    """What a pool's worker offers."""

    roles: tuple[str, ...]
    slots: int
    run: str | None = None
    """The only run to take, for a pool that ends with it."""


class Runtime:
    """Lives in a task of its own, so callers hold no cancel scope of ours and see no `ExceptionGroup`."""

    journal: JournalConnection
    writer: JournalWriter
    group: TaskGroup

    def __init__(self, cast: Cast, store: AgentPoolStore) -> None:
        self.cast = cast
        self.id = f"{os.getpid()}-{secrets.token_hex(4)}"
        self.users = 0
        self.failure: BaseException | None = None
        self.closing = asyncio.Event()
        self.runs: dict[str, OpenRun] = {}
        self.coordinators: dict[str, Coordinator] = {}
        self.sourced: dict[ToolSource, Sequence[Tool]] = {}
        self.service: Service | None = None
        self.held = 0
        """Tasks that this process holds, over all runs."""
        self.wary: set[Coordinator] = set()
        """Those that hold a task on its last attempt."""
        self.rank, self.alike = 0, 1
        """This worker's place among the live ones that serve the same roles, and their number."""
        self.draining = False
        self.news = asyncio.Event()
        """For the one task that serves a pool: the journal or our load has changed."""
        self._store = store
        self._recent: dict[str, OpenRun] = {}
        self._started = time.time()
        self._busy = False
        self._deaf_until = 0.0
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

    async def suspend(self, coordinators: Collection[Coordinator], grace: float) -> None:
        for coordinator in (chosen := list(coordinators)):
            coordinator.mailbox.put(Suspend(grace), reserved=True)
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
            await self.writer.ask(run, None)
            yield run
        finally:
            self._let_go(run)

    async def equip(self) -> None:
        """Open what only executing needs: the clients, the tool sources and this worker's lease."""
        async with self._equipping:
            self.check()
            if not self._equipped:
                if error := await self.group.start(self._hold_equipment):
                    raise error
                self._equipped = True

    async def gone(self, workers: Collection[str]) -> dict[str, bool]:
        """Those of these workers that are not alive, with True for the ones known to be dead."""
        if not (others := set(workers) - {self.id}) and not self.service:
            return {}
        listed = await self.journal.workers()
        if self.service:
            offer = (True, "alive", self.cast.name, self.service.roles)
            alike = sorted({self.id, *(w.id for w in listed if (w.serving, w.state, w.team, w.roles) == offer)})
            self.rank, self.alike = alike.index(self.id), len(alike)
        states = {worker.id: worker.state for worker in listed}
        return {name: name not in states for name in others if states.get(name) != "alive"}

    def coordinate(self, run: OpenRun, context: Context | None = None) -> Coordinator:
        """The run's coordinator in this process, which starts working at the next commit."""
        if run.id not in self.coordinators:
            cast = self.cast
            roles = self.service.roles if self.service and self.service.roles else cast.roles
            limits = {role.name: role.limits for role in reversed(cast.every_role)}
            me = Claimant(self.id, roles, cast.concurrency, limits)
            run.users += 1
            self.coordinators[run.id] = Coordinator(self, Crew(self.group, context), run, me)
        return self.coordinators[run.id]

    def forget(self, coordinator: Coordinator) -> None:
        del self.coordinators[coordinator.run.id]
        self.held -= coordinator.held
        self.wary.discard(coordinator)
        self._let_go(coordinator.run)
        self.room_made()

    def free_slots(self) -> int:
        assert self.service is not None
        return self.service.slots - self.held

    def fit(self, coordinator: Coordinator) -> None:
        """Size a pool worker's claims on one run to its free slots and its share of the work."""
        if self.service and not coordinator.done.is_set():
            me = coordinator.me
            mine = [task for task in coordinator.run.board.running.values() if task.worker == self.id]
            self.held += len(mine) - coordinator.held
            coordinator.held = len(mine)
            self.wary.discard(coordinator)
            me.wary = bool(self.wary)
            if any(map(schedule.on_last_attempt, mine)):
                self.wary.add(coordinator)
            me.concurrency = min(self.cast.concurrency, len(mine) + self.free_slots())
            me.peers, me.busy, me.elsewhere = self.alike, self._busy, self.held - len(mine)

    def room_made(self) -> None:
        self.news.set()

    async def beat(self) -> None:
        roles = self.service.roles if self.service else ()
        info = WorkerInfo(
            id=self.id,
            team=self.cast.name,
            host=platform.node(),
            pid=os.getpid(),
            serving=self.service is not None and not self.draining,
            roles=roles,
            started=self._started,
        )
        await self.journal.heartbeat(info, self.cast.lease)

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
        await self.writer.ask(run, done)

    async def write(self, run: OpenRun, decide: Decide) -> list[ev.StoredEvent]:
        """Commit for a caller outside the run. It is on disk before the caller hears so."""
        events = await self.writer.ask(run, decide, durable=True)
        self.news.set()
        return events

    async def _live(self) -> None:
        try:
            async with self._store.connect() as self.journal, anyio.create_task_group() as self.group:
                observe = self._observe if self.cast.observers else None
                self.writer = JournalWriter(Crew(self.group), self.fail, self.journal, observe)
                self.group.start_soon(self._watch)
                self._ready.set()
                try:
                    await self.closing.wait()
                finally:
                    if not self.group.cancel_scope.cancel_called:
                        self.fail(RunSuspended("The team was closed. Its unfinished runs can be resumed."))
                    self.closing.set()
                    self.group.cancel_scope.cancel()
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            self.fail(error)
        finally:
            self.fail(RunSuspended("The event loop is closing. The team's unfinished runs can be resumed."))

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
                    await self.beat()
                except Exception as error:
                    await stack.aclose()
                    task_status.started(error)
                    return
                scope.shield = True
                self.group.start_soon(self._keep_alive)
                task_status.started(None)
                await self.closing.wait()

    async def _keep_alive(self) -> None:
        """Renew our lease, and take back the tasks of workers that have not renewed theirs."""
        pause = self.cast.lease / 3
        beaten = anyio.current_time()
        while True:
            began, used = anyio.current_time(), time.process_time()
            await anyio.sleep(min(pause, LOOK_FOR_DEAD))
            self._busy = time.process_time() - used > (anyio.current_time() - began) * BUSY
            if anyio.current_time() + LOOK_FOR_DEAD / 2 >= beaten + pause:
                await self.beat()
                if anyio.current_time() > beaten + 2 * pause:
                    # Whatever held us up, such as a locked journal, may have held up the others' heartbeats too.
                    self._deaf_until = anyio.current_time() + 2 * pause
                beaten = anyio.current_time()
            await self.reap()

    async def reap(self) -> None:
        held = {c: schedule.holders(c.run.board) for c in self.coordinators.values() if c.run.board.pooled}
        gone = await self.gone({worker for workers in held.values() for worker in workers})
        if anyio.current_time() < self._deaf_until:
            gone = {worker: dead for worker, dead in gone.items() if dead}
        for coordinator, workers in held.items():
            if workers & gone.keys():
                coordinator.tell(ReapWorkers(gone))
        for coordinator in list(self.coordinators.values()):
            if coordinator.run.board.ready or coordinator in self.wary:
                coordinator.tell(Look())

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
            if run.stored > PAGE and not run.board.ended:
                self._recent[run.id] = run
                if len(self._recent) > RECENT:
                    del self._recent[next(iter(self._recent))]
