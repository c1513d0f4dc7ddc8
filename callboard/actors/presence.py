"""This process among the journal's other workers: it renews its lease, and sees whose leases have run out."""

import os
import platform
import time
from collections.abc import Collection
from typing import TYPE_CHECKING

import anyio

from callboard.actors.coordinator import Look, ReapWorkers
from callboard.core.board import schedule
from callboard.messages.results import WorkerInfo

if TYPE_CHECKING:
    from callboard.actors.runtime import Runtime

LOOK_FOR_DEAD = 1.0
BUSY = 0.5
"""The part of a core above which a worker counts as busy."""


class Presence:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._started = time.time()
        self._deaf_until = 0.0

    async def beat(self) -> None:
        runtime, shift = self._runtime, self._runtime.shift
        info = WorkerInfo(
            id=runtime.id,
            team=runtime.cast.name,
            host=platform.node(),
            pid=os.getpid(),
            serving=shift is not None and not shift.draining,
            roles=shift.service.roles if shift else (),
            started=self._started,
        )
        await runtime.journal.heartbeat(info, runtime.cast.lease)

    async def gone(self, workers: Collection[str]) -> dict[str, bool]:
        """Those of these workers that are not alive, with True for the ones known to be dead."""
        runtime, shift = self._runtime, self._runtime.shift
        if not (others := set(workers) - {runtime.id}) and not shift:
            return {}
        listed = await runtime.journal.workers()
        if shift:
            offer = (True, "alive", runtime.cast.name, shift.service.roles)
            alike = sorted({runtime.id, *(w.id for w in listed if (w.serving, w.state, w.team, w.roles) == offer)})
            shift.rank, shift.alike = alike.index(runtime.id), len(alike)
        states = {worker.id: worker.state for worker in listed}
        return {name: name not in states for name in others if states.get(name) != "alive"}

    async def keep_alive(self) -> None:
        pause = self._runtime.cast.lease / 3
        beaten = anyio.current_time()
        while True:
            began, used = anyio.current_time(), time.process_time()
            await anyio.sleep(min(pause, LOOK_FOR_DEAD))
            if shift := self._runtime.shift:
                shift.busy = time.process_time() - used > (anyio.current_time() - began) * BUSY
            if anyio.current_time() + LOOK_FOR_DEAD / 2 >= beaten + pause:
                await self.beat()
                if anyio.current_time() > beaten + 2 * pause:
                    # Whatever held us up, such as a locked journal, may have held up the others' heartbeats too.
                    self._deaf_until = anyio.current_time() + 2 * pause
                beaten = anyio.current_time()
            await self._reap()

    async def _reap(self) -> None:
        """Take back the tasks of workers that are gone."""
        coordinators = self._runtime.coordinators
        held = {c: schedule.holders(c.run.board) for c in coordinators.values() if c.run.board.pooled}
        gone = await self.gone({worker for workers in held.values() for worker in workers})
        if anyio.current_time() < self._deaf_until:
            gone = {worker: dead for worker, dead in gone.items() if dead}
        for coordinator, workers in held.items():
            if workers & gone.keys():
                coordinator.tell(ReapWorkers(gone))
        wary = self._runtime.shift.wary if self._runtime.shift else ()
        for run_id, coordinator in list(coordinators.items()):
            if coordinator.run.board.ready or run_id in wary:
                coordinator.tell(Look())
