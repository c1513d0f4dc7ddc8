"""A pool's worker: it claims runs from the journal's queue, and gives its free slots to their coordinators.

A slot that comes free is not kept by its run. It goes to whichever run is first in the queue, so big runs cannot
starve small ones. A worker reads only the runs that it holds tasks of.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

import anyio

from callboard.actors.mailbox import Mailbox
from callboard.actors.process.chores import do_chores
from callboard.actors.process.runtime import Runtime
from callboard.actors.run.coordinator import Holding, Offer, Terms
from callboard.core.ports.journal import CLAIM_HOLDS, Wanted
from callboard.errors import ConfigurationError, RunNotFound, RunSuspended, UnreadableRun, first_error
from callboard.log import warn

BATCH = 16
"""Runs that are claimed at once. The rest of the queue is left to other workers for that moment."""
SKIP_UNREADABLE = 600.0


class WorkerOptions(NamedTuple):
    roles: tuple[str, ...] = ()
    slots: int = 64
    grace: float = 30
    """Seconds that tasks in progress get to finish after a stop."""
    only: str | None = None
    """The id of the one run that this worker is for."""


@dataclass(frozen=True)
class LookAtQueue:
    """The journal has changed, or a timer is due."""


@dataclass(frozen=True)
class Stop:
    """Take nothing new, and end once the tasks in progress have."""


class Worker:
    """Owns the process's slots."""

    def __init__(self, runtime: Runtime, options: WorkerOptions) -> None:
        self.mailbox: Mailbox[LookAtQueue | Stop | Holding] = Mailbox(1024)
        self._runtime = runtime
        self._options = options
        self._holding: dict[object, Holding] = {}
        self._offered: dict[object, tuple[str, int]] = {}
        """By coordinator, its run and the slots about which it has yet to answer."""
        self._skip: dict[str, float] = {}
        """Runs that had nothing for this worker, and until when they are passed over."""
        self._is_stopping = False

    async def run(self) -> None:
        wait: float | None = 0
        while not (self._is_stopping and not self._offered and not any(h.tasks for h in self._holding.values())):
            messages = []
            with anyio.move_on_after(wait):
                messages.append(await self.mailbox.receive())
            for message in (*messages, *self.mailbox.receive_waiting()):
                if isinstance(message, Holding):
                    self._take_note(message)
                self._is_stopping |= isinstance(message, Stop)
            wait = None if self._is_stopping else await self._claim()

    def _take_note(self, holding: Holding) -> None:
        before = self._holding.pop(holding.sender, None)
        if holding.answers_offer or holding.has_ended:
            _, slots = self._offered.pop(holding.sender, ("", 0))
            if slots and holding.declines and holding.tasks <= (before.tasks if before else 0):
                self._skip[holding.run_id] = time.monotonic() + CLAIM_HOLDS
        if not holding.has_ended:
            self._holding[holding.sender] = holding

    async def _claim(self) -> float:
        """Offer the free slots to the runs at the front of the queue. Returns the seconds until the next look."""
        team, now, holding = self._runtime.team, time.monotonic(), self._holding.values()
        self._skip = {run_id: until for run_id, until in self._skip.items() if until > now}
        offered = self._offered.values()
        free = self._options.slots - sum(each.tasks for each in holding) - sum(slots for _, slots in offered)
        if any(each.is_last_attempt for each in holding):
            free = 0
        full = [each.run_id for each in holding if each.tasks >= team.concurrency]
        roles, skip = self._options.roles or team.roles, [*self._skip, *dict(offered), *full]
        wanted = Wanted(team.name, roles, max(0, min(free, BATCH)), BATCH, skip, self._options.only)
        claimed = await self._runtime.journal.claim(wanted)
        offers = dict.fromkeys(claimed.alarms, 0)
        for place, run_id in enumerate(claimed.ready):
            offers[run_id] = min(team.concurrency, -(-free // (len(claimed.ready) - place)))
            free -= offers[run_id]
        async with anyio.create_task_group() as group:
            for run_id, slots in offers.items():
                group.start_soon(self._offer, run_id, slots, roles)
        if offers:
            return 0
        # Another worker may have claimed a run and died before it took a task.
        return min(claimed.next_alarm or CLAIM_HOLDS, CLAIM_HOLDS)

    async def _offer(self, run_id: str, slots: int, roles: tuple[str, ...]) -> None:
        try:
            async with self._runtime.runs.open(run_id) as run:
                if run.feed.seq:
                    others = any(each.tasks for each in self._holding.values() if each.run_id != run_id)
                    coordinator = self._runtime.coordinate(run, Terms(roles, worker=self.mailbox))
                    if coordinator.outcome is None:
                        self._offered[coordinator.mailbox] = run_id, slots
                        coordinator.mailbox.post(Offer(slots, others))
        except RunNotFound:
            pass
        except UnreadableRun as error:
            self._skip[run_id] = time.monotonic() + SKIP_UNREADABLE
            warn("run skipped", error=str(error), run=run_id)


async def serve(
    runtime: Runtime, options: WorkerOptions, stop: anyio.Event, on_ready: Callable[[], Awaitable[None]] | None = None
) -> None:
    """Work until `stop` is set, or until the journal fails, which is raised."""
    if options.slots < 1 or not set(options.roles) <= set(runtime.team.roles):
        raise ConfigurationError(
            f"A worker needs at least one slot, and roles out of: {', '.join(runtime.team.roles)}."
        )
    worker = Worker(runtime, options)
    runtime.on_change = lambda: worker.mailbox.nudge(LookAtQueue())
    await runtime.equip(options.roles)
    await runtime.heartbeat.beat(serving=True, roles=options.roles, only=options.only)
    if on_ready:
        await on_ready()
    await runtime.observers.collect(None)
    await runtime.heartbeat.reap()
    working = asyncio.create_task(worker.run())
    endings: list[asyncio.Task[object]] = [
        working,
        asyncio.create_task(stop.wait()),
        asyncio.create_task(runtime.closing.wait()),
    ]
    chores: list[asyncio.Task[object]] = [] if options.only else [asyncio.create_task(do_chores(runtime))]
    try:
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        if not working.done() and not runtime.failure:
            await worker.mailbox.send(Stop())
            for task in chores:
                task.cancel()
            await runtime.heartbeat.beat(serving=False)
            await asyncio.wait(endings[::2], timeout=options.grace, return_when=asyncio.FIRST_COMPLETED)
        failure = working.exception() if working.done() else None
        runtime.check()
        if failure:
            raise first_error(failure)
    finally:
        for task in (*endings, *chores):
            task.cancel()
        worker.mailbox.close(RunSuspended())
        with anyio.CancelScope(shield=True):
            await asyncio.gather(*endings, *chores, return_exceptions=True)
            await runtime.suspend(runtime.coordinators.values())
