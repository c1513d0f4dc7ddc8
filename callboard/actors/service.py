"""A pool's worker: finds the team's submitted runs and coordinates its share of each."""

import time
import zlib
from collections.abc import Awaitable, Callable

import anyio

from callboard.actors.coordinator import Finished, Look
from callboard.actors.runtime import ACTIVE, Runtime
from callboard.actors.shift import Service, Shift
from callboard.core.board.schedule import PATIENCE
from callboard.core.board.state import no_events
from callboard.errors import ConfigurationError, JournalError
from callboard.log import warn
from callboard.messages.results import RunSummary

SETTLED = 2.0
"""Seconds after which a run that someone works on may need help, or have lost its worker."""


async def serve(
    runtime: Runtime,
    service: Service,
    stop: anyio.Event,
    grace: float,
    roll_call: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """Work until `stop`. Then take nothing new, and give tasks in progress `grace` seconds to finish.

    `roll_call` holds workers that start together until all are listed, so that the first does not take everything.
    """
    if service.slots < 1 or not set(service.roles) <= runtime.cast.roles.keys():
        raise ConfigurationError(
            f"A worker needs at least one slot, and roles out of: {', '.join(runtime.cast.roles)}."
        )
    shift = runtime.shift = Shift(service, runtime.cast.concurrency)
    try:
        await runtime.equip()
        if roll_call:
            await roll_call()
        async with anyio.create_task_group() as group:
            group.start_soon(Intake(runtime, shift).run)
            group.start_soon(_wait_for_failure, runtime, group.cancel_scope)
            await stop.wait()
            group.cancel_scope.cancel()
        runtime.check()
        shift.draining = True
        for coordinator in runtime.coordinators.values():
            coordinator.me.claiming = False
        with anyio.move_on_after(grace):
            await runtime.presence.beat()
            while shift.held and not runtime.failure:
                runtime.news.clear()
                await runtime.news.wait()
        runtime.check()
    finally:
        await runtime.suspend(runtime.coordinators.values())
        runtime.shift = None


class Intake:
    """Fills a worker's free slots: from the runs that it has joined, and then by joining more."""

    def __init__(self, runtime: Runtime, shift: Shift) -> None:
        self._runtime = runtime
        self._shift = shift
        self._backlog: list[str] = []
        """Runs to join, the next one last."""
        self._active = 0
        self._listed = 0.0
        self._cost = 0.0
        """Of the last listing. Listings are spaced by it, so that a long queue does not slow its own draining."""
        self._declined: float | None = None
        self._unreadable: set[str] = set()

    async def run(self) -> None:
        runtime = self._runtime
        try:
            while True:
                runtime.news.clear()
                if self._shift.free_slots > 0:
                    for coordinator in list(runtime.coordinators.values()):
                        if coordinator.run.board.ready:
                            coordinator.tell(Look())
                    if listing := not self._backlog or time.monotonic() > self._listed + 20 * self._cost:
                        await self._list()
                    await self._join_some()
                    if not listing and not self._backlog:
                        continue  # The news may have been of a run that the old listing lacks.
                with anyio.move_on_after(PATIENCE if self._backlog else None):
                    await runtime.news.wait()
                # Let a burst of changes pass as one.
                await anyio.sleep(0.002 if self._backlog else 0.005 + min(0.5, 4 * self._cost))
        except Exception as error:
            runtime.fail(error)

    async def _list(self) -> None:
        runtime, shift, began = self._runtime, self._shift, time.thread_time()
        found = await runtime.journal.runs(runtime.cast.name, ACTIVE, pooled=True)
        self._cost = min(time.thread_time() - began, 0.0005 + 0.00002 * len(found))
        found = [run for run in found if shift.service.run in (None, run.id)]
        new = [run for run in reversed(found) if run.id not in runtime.coordinators and run.id not in self._unreadable]
        if new:
            await runtime.presence.gone(())
        settled, window = time.time() - SETTLED, shift.service.slots * shift.alike

        def order(item: tuple[int, RunSummary]) -> tuple[bool, int, bool, bool, int]:
            """Oldest first, but each worker starts on other runs than its peers do."""
            place, run = item
            taken, theirs = run.status != "queued", zlib.crc32(run.id.encode()) % shift.alike != shift.rank
            return taken and run.changed > settled, place // window, taken, theirs, place

        self._backlog = [run.id for _, run in sorted(enumerate(new), key=order, reverse=True)]
        self._active, self._listed = len(found), time.monotonic()

    async def _join_some(self) -> None:
        while self._backlog and (room := min(self._shift.free_slots, self._share())) > 0:
            chosen, self._backlog[-room:] = self._backlog[-room:], []
            async with anyio.create_task_group() as group:
                for run_id in reversed(chosen):
                    group.start_soon(self._join, run_id)
        if not self._backlog:
            self._declined = None

    def _share(self) -> int:
        """How many more runs to work on. For a moment, those beyond a fair share are left to the other workers."""
        if (room := -(-self._active // self._shift.alike) - len(self._shift.working)) > 0:
            self._declined = None
            return room
        self._declined = self._declined or time.monotonic()
        return len(self._backlog) if time.monotonic() >= self._declined + PATIENCE else 0

    async def _join(self, run_id: str) -> None:
        runtime = self._runtime
        try:
            async with runtime.open(run_id) as run:
                if run.board.pooled and not run.board.stop and run.board.start.team == runtime.cast.name:
                    await runtime.coordinate(run).begin(no_events)
        except Finished:
            pass
        except JournalError as error:
            if not runtime.failure:
                self._unreadable.add(run_id)
                warn("run skipped", error=str(error), run=run_id)


async def _wait_for_failure(runtime: Runtime, scope: anyio.CancelScope) -> None:
    await runtime.closing.wait()
    scope.cancel()
